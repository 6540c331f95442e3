"""Which side of the product a walk goes along, and which nodes it takes in each turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from facemass.errors import NotApplicable
from facemass.graph.butterflies import Factored


@dataclass(frozen=True, eq=False)
class Route:
    matrix: Factored
    along_rows: bool
    runs: int  # of that side
    nodes: int  # in each
    turns: np.ndarray  # (turn, node). A turn that is short of nodes has some twice.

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
        return cls(matrix, along_rows, runs, nodes, _dealt_out(orbits, most))

    @property
    def width(self) -> int:
        return self.turns.shape[1]

    def places(self, turn: np.ndarray) -> list[int]:
        """The rows or columns of the matrix at a turn's nodes, run by run."""
        return np.add.outer(self.nodes * np.arange(self.runs), turn).ravel().tolist()


def _dealt_out(orbits: Sequence[list[int]], most: int) -> np.ndarray:
    turns: list[list[int]] = []
    for orbit in sorted(orbits, key=len, reverse=True):
        if roomy := next((turn for turn in turns if len(turn) + len(orbit) <= most), None):
            roomy += orbit
        else:
            turns.append([*orbit])
    width = max(map(len, turns))
    return np.array([np.resize(turn, width) for turn in sorted(map(sorted, turns))], np.int32)
