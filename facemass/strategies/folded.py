"""Staged tiles, multiplied on tensor cores by a quarter of a tetrahedron's matrix."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.graph.half_turns import find_quarters
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.staging import tile_choices
from facemass.transform.emit.statements import WARP

_FEWEST_NODES = 35
_WARPS = (2, 3, 4, 6, 8, 9, 12, 16)


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on_tensor_cores()
    assert product.matrix is not None
    nodes, columns = subject.outline.nodes, product.operand_loads[1]
    quarters = find_quarters(product.matrix.reshape(product.rows // nodes, nodes, -1, columns))
    if not quarters or nodes < _FEWEST_NODES:
        raise NotApplicable("the matrix is small, or lacks the symmetry of a tetrahedron")
    words = product.itemsize // 4
    bands, windows = -(-len(quarters.row_orbits) // 8), -(-len(quarters.column_orbits) * words // 8)
    terms, inputs, results = len(quarters.axes), len(quarters.column_mix), quarters.row_mix.shape[1]
    for width, compact in combinations((1, 2), {False, words == 1}):
        fragment_bytes = 1024 if words == 2 or compact else 2048
        matrix_bytes = bands * windows * terms * fragment_bytes + 128 * (bands + windows)
        registers = 16 * width * (results * words + inputs * (3 - words) // (1 + (inputs > 1))) + 16
        tensor = 16 * terms * width
        local = terms * fragment_bytes / 128 + 18 * inputs * width
        issue = (3 + 9 * compact) * terms + width * (inputs * (8 if words == 2 else 26) + 2 * terms)
        task = windows * (tensor**2 + local**2 + issue**2) ** 0.5 + 25 * words * results * width
        for tile in tile_choices(subject, (WARP * n for n in _WARPS), True, matrix_bytes):
            runs, rest = divmod(tile.slots, 16 * width)
            warps = tile.threads // WARP
            if rest or (bands * runs % warps and warps != 2 * bands * runs):
                continue
            cycles = bands * runs * task / tile.elements * (1.2 if warps > bands * runs else 1)
            load = subject.load(cycles * subject.unit.multiply_adds[words - 1])
            options = {"slots": 16 * width, "compact": compact}
            yield from tile.with_step(["fold_matrix", options], registers, load, **options)
