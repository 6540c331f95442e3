"""The default of each kernel builds and verifies. CI runs this on two versions of PoCL."""

import pytest
from helpers import write

from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel, shipped_names
from facemass.search.default import default_recipes
from facemass.validation import _build
from facemass.workers import Workers

HANG_SECONDS = 30

# The fluxes of several species: each one adds loops that fill and drain the tile.
SPECIES = """
domain: "{[iel, idof, j, r, s]: 0 <= iel < nelements and 0 <= idof, j < ndofs and 0 <= r < ndim and 0 <= s < nspecies}"
instructions: "result[s, iel, idof] = sum(r, sum(j, diff_mat[r, idof, j] * wind[r, iel, j] * vec[s, iel, j]))"
arrays: {
  diff_mat: {shape: ["ndim", "ndofs", "ndofs"], reference: "weak_diff"}
  wind: {shape: ["ndim", "nelements", "ndofs"], kind: "factor"}
  vec: {shape: ["nspecies", "nelements", "ndofs"]}
  result: {shape: ["nspecies", "nelements", "ndofs"]}
}
sizes: {nspecies: 6}
"""  # noqa: E501


@pytest.fixture(scope="module")
def build_default(queue):
    with Workers(1) as workers:

        def build(problem):
            steps = default_recipes(problem, queue.device)[0]
            job = (HANG_SECONDS, _build, problem, steps, queue.device)
            return workers.submit(lambda worker: worker.call(*job)).result()

        yield build


@pytest.mark.parametrize(
    ("order", "precision", "layout"), [(1, "FP64", "C"), (7, "FP64", "C"), (3, "FP32", "F")]
)
@pytest.mark.parametrize("kernel", sorted(shipped_names()))
def test_shipped_kernels(build_default, kernel, order, precision, layout):
    problem = make_problem(load_kernel(kernel), order, precision, layout, factor="node")
    notes = build_default(problem)
    assert not notes


@pytest.mark.parametrize("layout", ["C", "F"])
def test_a_kernel_with_many_components(build_default, tmp_path, layout):
    kernel = load_kernel(write(tmp_path / "species.hjson", SPECIES))
    notes = build_default(make_problem(kernel, 3, layout=layout))
    assert not notes
