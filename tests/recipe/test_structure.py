"""A renamed copy of a kernel finds the kernel's recipes."""

import json
import re
from itertools import combinations

import numpy as np
import pytest
from helpers import H100, ROOT, SIMPLE, TITAN_V, assert_close, finish, recipe_text, start, write

import facemass
from facemass.errors import RecipeError, RecipeWarning
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel, shipped_kernels
from facemass.recipe.choice import Preferences, choose
from facemass.recipe.library import Library
from facemass.recipe.structure import structure_of
from facemass.tuning.outcome import Outcome, save
from facemass.tuning.trial import Trial

WAVE = ROOT / "examples/wave_stage.hjson"
# Some names change places, so that a step that is left as it was names the wrong thing.
NAMES = {
    "iel": "cell", "idof": "j", "j": "f", "f": "idof", "k": "m", "r": "s", "x": "d", "c": "g",
    "imatrix": "axis", "vec": "u", "mat": "weights", "diff_mat": "D", "lift_mat": "L",
    "jac": "area", "q": "state", "res": "carry", "jump": "z", "lifted": "a0", "rate": "rhs",
    "ndofs": "nodes_here",
}  # fmt: skip

SMALL = """{
  domain: "{[iel, i, j]: 0 <= iel < nelements and 0 <= i, j < n}"
  instructions:
    '''
    %s
    '''
  arrays: {
    mat: {shape: ["n", "n"]}
    u: {shape: ["nelements", "n"]}
    v: {shape: ["nelements", "n"]}
    result: {shape: ["nelements", "n"]}
  }
}"""
BASE = """<> s[iel, i] = sum(j, mat[i, j] * u[iel, j])
    <> t[iel, i] = sqrt(v[iel, i])
    result[iel, i] = s[iel, i] - 0.5 * t[iel, i] / u[iel, i] + 1"""


def renamed(source, path, *edits):
    text = re.sub(r'"\w+"\s*}|\w+', lambda word: NAMES.get(word[0], word[0]), source.read_text())
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return write(path, text)


def copy_of(name, folder):
    output = ("result: {", 'result: {kind: "output", '), ("result", "w")
    return renamed(ROOT / f"kernels/{name}.hjson", folder / "mine.hjson", *output)


def chosen(kernel, size, preferences=None, attempt=lambda steps: None, **case):
    problem = make_problem(load_kernel(kernel), size, factor="node", **case)
    return choose(problem, H100, 10**5, preferences or Preferences(), attempt)[0]


def signature(folder, instructions):
    return structure_of(load_kernel(write(folder / "small.hjson", SMALL % instructions))).signature


def test_signatures_never_change(tmp_path):
    """Recipe files store them."""
    kernels = ["mass", "resample_by_picking", ROOT / "tests/released/damped_filter.hjson"]
    assert [structure_of(load_kernel(kernel)).signature for kernel in kernels] == [
        "8eb347b7d4c3c368",
        "c549948ac3bb0126",
        "f89a6a4c14e51418",
    ]
    assert structure_of(load_kernel("mass")).names == (
        "j",
        "result",
        "iel",
        "idof",
        "mat",
        "vec",
        "jac",
    )
    assert signature(tmp_path, BASE) == "e004827539733357"


def test_shipped_kernels_are_told_apart():
    signatures = [structure_of(kernel).signature for kernel in shipped_kernels().values()]
    assert all(a != b for a, b in combinations(signatures, 2))


def test_order_letters_and_coefficients_do_not_count(tmp_path):
    reordered = """root(n) := sqrt(u[iel, n])
    <> b[j] = root(j)
    <> a[iel, j] = sum(i, v[iel, i] * mat[j, i])
    result[iel, j] = -b[j] * 0.25 / v[iel, j] + (2 + a[iel, j])"""
    assert signature(tmp_path, reordered) == signature(tmp_path, BASE)


@pytest.mark.parametrize(
    "edit", [("sqrt", "exp"), ("/ u", "* u"), ("/ u", "/ v"), ("[i, j]", "[j, i]"), (" + 1", "")]
)
def test_another_computation_has_another_signature(tmp_path, edit):
    assert signature(tmp_path, BASE.replace(*edit)) != signature(tmp_path, BASE)


@pytest.mark.parametrize("name", ["face_mass", "lift", "weak_div"])
def test_a_copy_finds_the_shipped_recipes(tmp_path, name):
    path = copy_of(name, tmp_path)
    entry, layout = next(
        (entry, a.conditions.layout)
        for file in Library().files(name)
        for entry in file.entries
        for a in entry.alternatives
        if "h100" in a.source and a.conditions.factor == ("element", "node")
        if not entry.key.element
    )
    size = entry.key.rows, entry.key.columns
    case = {"precision": entry.precision, "layout": layout}
    original, copy = (chosen(kernel, size, **case) for kernel in (name, path))
    assert "nvidia-h100" in original.source and "same structure" in copy.reason
    assert (copy.source, copy.steps) == (original.source, original.steps)


def test_translated_steps_run(queue, tmp_path):
    op = facemass.operator(copy_of("face_mass", tmp_path), queue, order=3, recipe_set=TITAN_V)
    u = np.random.default_rng(0).random((4, 50, 10))
    choice = op.explain(u=u)
    assert "titan-v" in choice.source and not choice.rejected
    assert choice.steps[0][1][0] == "cell"
    assert_close(op(u=u), np.einsum("ifj,fej->ei", op.matrix, u))


def test_a_borrowed_recipe_that_fails_is_passed_over_quietly(tmp_path):
    write(tmp_path / "r/mass.hjson", recipe_text('2: [["split_iname", ["lost", 8]]]'))

    def attempt(steps):
        if steps[0].get("split_iname") == "lost":
            raise RecipeError("no such loop")

    preferences = Preferences(tmp_path / "r", TITAN_V)
    choice = chosen(copy_of("mass", tmp_path), 2, preferences, attempt)
    assert choice.source == "default" and "no such loop" in choice.rejected[0]


def test_a_copy_finds_what_was_tuned(tmp_path):
    steps = [
        ["split_iname", ["iel", 7], {"inner_iname": "iel_inner", "outer_tag": "g.0"}],
        ["tag_inames", ["iel_inner:l.0"]],
        ["add_prefetch", ["q"], {"temporary_name": "held"}],
        ["tag_array_axes", ["held", "c,f"]],
    ]
    case, trial = Case(make_problem(load_kernel(WAVE), 4), 10**5), Trial("any", {}, steps, 1.0)
    preferences = Preferences(tmp_path / "tuned")
    (tmp_path / "tuned").mkdir()
    saved = save(Outcome(case, H100, 1, 1, (trial,), (), 0, {}), tmp_path / "tuned", preferences)

    lines = renamed(WAVE, tmp_path / "copy.hjson").read_text().splitlines()
    for starts in (("<> v_r", "<> dp_dr"), ("D: {", "L: {")):
        a, b = (n for n, line in enumerate(lines) if line.strip().startswith(starts))
        lines[a], lines[b] = lines[b], lines[a]
    copy = write(tmp_path / "copy.hjson", "\n".join(lines))
    choice = chosen(copy, 4, preferences)
    assert choice.source.startswith(str(saved)) and "exact shape" in choice.reason
    assert choice.steps == [
        ["split_iname", ["cell", 7], {"inner_iname": "cell_inner", "outer_tag": "g.0"}],
        ["tag_inames", ["cell_inner:l.0"]],
        ["add_prefetch", ["state"], {"temporary_name": "held"}],
        ["tag_array_axes", ["held", "c,f"]],
    ]

    changed = renamed(WAVE, tmp_path / "other.hjson", ("nvars: 4", "nvars: 5"))
    assert chosen(changed, 4, preferences).source == "default"
    (note,) = chosen(changed.rename(tmp_path / WAVE.name), 4, preferences).notes
    assert "another structure" in note


def test_the_name_goes_before_the_structure(tmp_path):
    path = write(tmp_path / "r/mine.hjson", recipe_text('2: [["split_iname", ["cell", 8]]]'))
    write(tmp_path / "r/mass.hjson", recipe_text('2: [["split_iname", ["iel", 9]]]'))
    preferences = Preferences(tmp_path / "r", TITAN_V)
    assert chosen(copy_of("mass", tmp_path), 2, preferences).source == f"{path}:4"


def test_a_malformed_structure_fails_its_alternative(tmp_path):
    text = recipe_text('2: [{structure: "wave", steps: []}]', uuid=TITAN_V)
    write(tmp_path / "r/mass.hjson", text)
    write(tmp_path / "r/devices.hjson", f'"H100": {TITAN_V}')
    with pytest.warns(RecipeWarning, match="mass.hjson:4: .*structure must be 16 hexadecimal"):
        chosen("mass", 2, Preferences(tmp_path / "r"))


def test_a_warm_copy_needs_no_loopy(tmp_path):
    write(tmp_path / "r/face_mass.hjson", recipe_text(f'"4x12": {json.dumps(SIMPLE)}'))
    options = {"order": 1, "recipes": str(tmp_path / "r"), "recipe_set": TITAN_V}
    program = f"""
import sys, numpy as np, facemass
op = facemass.operator({str(copy_of("face_mass", tmp_path))!r}, **{options})
print(op.explain(u=np.ones((4, 9, 3))).reason, "loopy" in sys.modules)
"""
    cold, warm = (finish(start("-c", program)).strip() for _ in range(2))
    assert "same structure" in cold and warm.endswith("False")
