"""What a kernel is offered follows from what it computes, however its statements write that."""

import pytest
from helpers import H100, ROOT, check_operator, write

import facemass
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences, choose
from facemass.recipe.library import Library
from facemass.search.catalogue import listing_of

FLUX = "sum(x, metric[x, imatrix, iel, j] * vec[x, iel, j])"
RESULT = "result[iel, idof] ="
SPELLINGS = {
    "+=": [(RESULT, f"{RESULT} 0\n    result[iel, idof] +=")],
    "temporary": [
        (FLUX, "flux[imatrix, iel, j]"),
        (RESULT, f"<> flux[imatrix, iel, j] = {FLUX}\n    {RESULT}"),
    ],
}

pytestmark = pytest.mark.parametrize("spelling", SPELLINGS)


def weak_div(folder, edits):
    text = (ROOT / "kernels/weak_div.hjson").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return write(folder / "mine.hjson", text)


def both(folder, spelling, *case):
    kernels = "weak_div", weak_div(folder, SPELLINGS[spelling])
    return [make_problem(load_kernel(kernel), *case, factor="node") for kernel in kernels]


def test_it_has_the_same_candidates(tmp_path, spelling):
    built_in, own = (listing_of(x, H100) for x in both(tmp_path, spelling, 4, "FP64"))
    assert {"streaming", "relaying", "conveying", "fused"} <= own.candidates.keys()
    # Those of loopy's steps alone name the kernel's own loops.
    for strategy in built_in.candidates.keys() - {"prefetch_tiling"}:
        assert own.candidates[strategy] == built_in.candidates[strategy]


def test_it_has_the_same_shipped_recipe(tmp_path, spelling):
    entry, alternative = next(
        (entry, alternative)
        for file in Library().files("weak_div")
        for entry in file.entries
        for alternative in entry.alternatives
        if alternative.steps and not entry.key.element and "node" in alternative.conditions.factor
    )
    case = (entry.key.rows, entry.key.columns), entry.precision, alternative.conditions.layout
    built_in, own = (
        choose(problem, H100, 10**5, Preferences(recipe_set=entry.recipe_set), lambda _: None)[0]
        for problem in both(tmp_path, spelling, *case)
    )
    assert "same structure" in own.reason
    assert (own.source, own.steps) == (built_in.source, built_in.steps)


def test_a_recipe_for_one_product_runs(queue, tmp_path, spelling):
    path = weak_div(tmp_path, SPELLINGS[spelling])
    op = facemass.operator(path, queue, order=2, steps=[["stream", [16, 16, 64]]])
    check_operator(op, queue, "weak_div", 37)
