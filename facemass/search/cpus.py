"""Strategies for CPUs, where a core takes a tile that fits its cache.

A core has none of the limits that the cost model knows. Blocks in vector registers are ranked by
their loads.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from facemass.errors import NotApplicable
from facemass.graph.loops import element_loop_of
from facemass.graph.nodes import products_in
from facemass.search.rating import schedule_for
from facemass.search.subject import Candidate, Subject

_CACHE_BYTES, _TILE_BYTES = 32 * 1024, 128 * 1024
_IN_SCRATCH = {"scratch": True, "groups_per_unit": 4}
_OF_BAKED = {"for": 1.5, "l.0": 0.5}
_WITH_GATHERS = 0.1  # of that, where the compiler may make vectors of elements in layout C
# In multiply-adds of a vector, as fitted to a Xeon with AVX-512 and with AVX2 alone.
_OPERAND_LOAD, _MATRIX_LOAD = 2, 2
_ROW_BYTES = 256  # of a tile in layout F. Shorter rows can halve the speed


class Block(NamedTuple):
    vector: int
    vectors: int
    slots: int
    prediction: float

    @property
    def rows(self) -> int:
        return self.vector * self.vectors

    @property
    def step(self) -> list[Any]:
        return ["tile_registers", [self.slots, self.rows], {"vector": self.vector}]

    @property
    def parameters(self) -> dict[str, int]:
        return {"vector": self.vector, "vectors": self.vectors, "slots": self.slots}


def fused_vectors(subject: Subject) -> Iterator[Candidate]:
    """Candidates for any graph."""
    products = products_in(subject.graph_on("cpu"))
    rows = max((product.rows for product in products if product.is_dense), default=0)
    blocks = [*blocks_for(subject, rows)] or [Block(widest_vector(subject), 1, 1, prediction=1)]
    for elements in (1, 2, 4, 8, 16):
        options: dict[str, int] = {"rewrite": True}
        tile_bytes = schedule_for(subject, [["stage", [elements, 1], options]]).rough_local_bytes
        overheads = 0.1 / elements + 0.05 * tile_bytes / _CACHE_BYTES
        prediction = tile_prediction(subject, elements) / (1 + overheads)
        if tile_bytes > subject.device.local_memory:
            options, prediction = options | _IN_SCRATCH, prediction / 2
        for block in (block for block in blocks if elements % block.slots == 0):
            multipliers = [block.step] if rows else [["bake_matrix"]] * bool(products)
            steps = [["stage", [elements, 1], options], *multipliers]
            parameters = {"elements": elements} | block.parameters
            yield Candidate(parameters, steps, prediction * block.prediction)


def cpu_vectors(subject: Subject) -> Iterator[Candidate]:
    """One product as it is written, with vectors along its rows."""
    single = subject.product_on("cpu")
    rows, columns = single.stack.matrix.shape
    slot_bytes = single.components * (rows + columns) * subject.problem.dtype.itemsize
    for block, runs in itertools.product(blocks_for(subject, rows), (1, 2, 4, 8, 16)):
        elements = block.slots * runs
        if elements > 1 and (runs == 1 or elements * slot_bytes <= _TILE_BYTES):
            steps = [
                ["stage_private", {"elements": elements}],
                block.step,
                ["tag_inames", ["iblock:g.0"]],
            ]
            prediction = block.prediction * tile_prediction(subject, elements) * (1 - runs / 200)
            yield Candidate(block.parameters | {"runs": runs}, steps, prediction)


def cpu_baked(subject: Subject) -> Iterator[Candidate]:
    """A small matrix as literals. In layout F the compiler makes vectors of elements."""
    single, (element, _) = subject.known_product("cpu"), element_loop_of(subject.forms.kernel)
    if not single.is_small:
        raise NotApplicable("the matrix is so large that vectors along its rows are faster")
    share = 1 if subject.by_rows or subject.device.is_pocl else _WITH_GATHERS
    for elements, tag in itertools.product((256, 1024), ("for", "l.0")):
        if tag == "for" or elements <= subject.device.max_group_size:
            split = ["split_iname", [element, elements], {"outer_tag": "g.0", "inner_tag": tag}]
            parameters = {"elements": elements, "loop": tag == "for"}
            yield Candidate(parameters, [["bake_matrix"], split], share * _OF_BAKED[tag])


def widest_vector(subject: Subject) -> int:
    return min(16, subject.device.vector_bytes // subject.problem.dtype.itemsize)


def blocks_for(subject: Subject, rows: int) -> Iterator[Block]:
    """A tall block loads each operand seldom, and a wide one each entry of the matrix."""
    widest, registers = widest_vector(subject), 32 if subject.device.vector_bytes >= 64 else 16
    least_time = max(1, rows / widest)
    for vector, vectors, slots in itertools.product(
        (widest, widest // 2), range(1, 8), (1, 2, 3, 4, 6, 8)
    ):
        if (slots + 1) * vectors < registers and vector * (vectors - 1) < rows:
            passes = -(-rows // (vector * vectors))
            time = passes * (vectors + _OPERAND_LOAD + _MATRIX_LOAD * vectors / slots)
            spare_rows = passes * vector * vectors / rows - 1  # They only break ties.
            yield Block(vector, vectors, slots, least_time / time / (1 + spare_rows / 100))


def tile_prediction(subject: Subject, elements: int) -> float:
    row_bytes = elements * subject.problem.dtype.itemsize
    return min(1, row_bytes / _ROW_BYTES) ** 0.2 if subject.problem.layout == "F" else 1
