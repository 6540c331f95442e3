"""Which side of the product a walk goes along, and which nodes it takes in each turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from facemass.errors import NotApplicable, OtherMatrix, RecipeError
from facemass.graph.butterflies import Factored
from facemass.graph.rotation import find_rotations
from facemass.schedule.multipliers import Baked
from facemass.schedule.pipelines import Walk
from facemass.schedule.schedule import Schedule

Nodes = list[int]


@dataclass(frozen=True, eq=False)
class Route:
    """A turn runs one case of the code. The parts of a walk each have their own turns."""

    matrix: Factored
    along_rows: bool
    runs: int  # of that side
    orbits: Sequence[Nodes]  # which a case takes whole
    cases: np.ndarray  # (case, node). One that is short of nodes has some twice.
    parts: Sequence[Sequence[int]]  # the case of each turn
    rotations: np.ndarray | None = None  # (part, node): where a part has the nodes of the code

    @classmethod
    def of(cls, blocks: np.ndarray, matrix: Factored, most: int, sums_components: bool) -> Self:
        """For a matrix as (row run, node, column run, node), and the form in which it is baked."""
        row_runs, rows, column_runs, columns = blocks.shape
        along_rows = sums_components or row_runs * rows >= column_runs * columns
        runs, nodes = (row_runs, rows) if along_rows else (column_runs, columns)
        if not matrix.after:
            orbits = [[node] for node in range(nodes)]
        elif rows == columns:
            orbits = [sorted({row % rows for row in bundle}) for bundle in matrix.bundles]
        else:
            raise NotApplicable("fold needs square matrices here; use `stage` and `bake_matrix`")
        cases = _padded(_packed(orbits, most))
        return cls(matrix, along_rows, runs, orbits, cases, [range(len(cases))])

    def in_parts(self, parts: int) -> Self:
        if parts > (turns := len(self.cases)):
            raise NotApplicable(f"it has {turns} turns, too few for {parts} parts")
        shares = np.array_split(np.arange(turns), parts)
        return replace(self, parts=[share.tolist() for share in shares])

    def rotated(self, rotations: np.ndarray) -> Self:
        """All parts run the cases of a third of the orbits, and share out those on the axis."""
        around, on_axis = [], []
        for orbit in self.orbits:
            lowest = rotations[:, orbit].min(axis=1)
            if lowest[0] == lowest[1]:
                on_axis.append(orbit)
            elif lowest.argmin() == 0:
                around.append(orbit)
        common, own = (_packed(orbits, self.width) for orbits in (around, on_axis))
        cases = _padded(common + own)
        parts = [[*range(len(common)), *range(len(common) + n, len(cases), 3)] for n in range(3)]
        return replace(self, cases=cases, parts=parts, rotations=rotations)

    @property
    def width(self) -> int:
        return self.cases.shape[1]

    @property
    def table(self) -> np.ndarray:
        """For each part and turn, the case and then its nodes."""
        cases = _padded(self.parts)
        nodes = self.cases[cases]
        if self.rotations is not None:
            nodes = self.rotations[np.arange(len(cases))[:, None, None], nodes]
        return np.concatenate([cases[..., None], nodes], axis=-1)

    def places(self, case: np.ndarray) -> list[int]:
        """The rows or columns of the matrix at a case's nodes, run by run."""
        nodes = sum(map(len, self.orbits))
        return np.add.outer(nodes * np.arange(self.runs), case).ravel().tolist()


def route_of(schedule: Schedule) -> Route:
    share, walk = schedule.single, schedule.pipeline
    assert share and isinstance(walk, Walk)
    matrix = Baked(fold=walk.fold).factored(share.stack, schedule.dtype)
    route = Route.of(share.blocks, matrix, walk.nodes, bool(share.summed))
    if not route.along_rows and (walk.parts > 1 or schedule.align):
        raise NotApplicable("parts and align are for a walk along the rows")
    if not walk.rotate:
        return route.in_parts(walk.parts)
    if walk.parts != 3:
        raise RecipeError("rotate needs 3 parts")
    if share.is_in_place or (rotations := find_rotations(share.blocks)) is None:
        raise OtherMatrix("rotate needs three matrices like the derivatives of a tetrahedron")
    return route.rotated(rotations)


def _packed(orbits: Sequence[Nodes], most: int) -> list[Nodes]:
    cases: list[Nodes] = []
    for orbit in sorted(orbits, key=len, reverse=True):
        if roomy := next((case for case in cases if len(case) + len(orbit) <= most), None):
            roomy += orbit
        else:
            cases.append([*orbit])
    return sorted(map(sorted, cases))


def _padded(lists: Sequence[Sequence[int]]) -> np.ndarray:
    """The lists as rows of an array, the shorter ones filled up with repeats."""
    longest = max(map(len, lists))
    return np.array([np.resize(own, longest) for own in lists], np.int32)
