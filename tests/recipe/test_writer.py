import pytest
from helpers import TITAN_V, recipe_text, write

from facemass.errors import RecipeError
from facemass.recipe.entry import SizeKey
from facemass.recipe.reader import read_recipes
from facemass.recipe.writer import drop_alternatives, save_alternatives

KEY = SizeKey(rows=35, columns=60)


def save(path, tile, layout="C", precision="FP64"):
    alternative = {"layout": layout, "steps": [["stage", [tile, 32]]], "measured": {"seconds": 1.5}}
    save_alternatives(path, TITAN_V, precision, KEY, [alternative])


def tiles(path):
    return {
        (entry.precision, str(entry.key)): [
            a.steps and a.steps[0].get("elements") for a in entry.alternatives
        ]
        for entry in read_recipes(path).entries
    }


def test_a_new_result_replaces_only_that_of_the_same_conditions(tmp_path):
    path = tmp_path / "face_mass.hjson"
    save(path, 1)
    save(path, 2, layout="F")
    save(path, 3, precision="FP32")
    save(path, 4)
    assert tiles(path) == {("FP64", "35x60"): [4, 2], ("FP32", "35x60"): [3]}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('[ # one\n["stage", [7, 32]], /* two */ ]', [9, 7]),
        ('[{steps: null}, # one\n{layout: "C", steps: [], /* two */ measured: {}},]', [9, None]),
        ('[{layout: "C", measured: {}, # one\nsteps: []}, {steps: null} /* two */]', [9, None]),
        ('[ # one\n["stage", [7, 32]] /* two */\n', [9, 7]),
    ],
)
def test_comments_and_other_entries_stay(tmp_path, entry, expected):
    text = "// three\n" + recipe_text(f'"35x60": {entry}\n2: [["stage", [5, 32]]] # four')
    path = write(tmp_path / "face_mass.hjson", text)
    save(path, 8)
    save(path, 9)
    save(path, 6, precision="FP32")
    assert tiles(path) == {("FP64", "35x60"): expected, ("FP64", "2"): [5], ("FP32", "35x60"): [6]}
    for comment in ("# one", "/* two */", "// three", "# four"):
        assert path.read_text().count(comment) == 1


def test_a_file_that_cannot_be_read_is_left_alone(tmp_path):
    path = write(tmp_path / "face_mass.hjson", "{ broken")
    with pytest.raises(RecipeError):
        save(path, 1)
    assert path.read_text() == "{ broken"


def test_dropping_undoes_saving_and_leaves_nothing_empty(tmp_path):
    path, texts = tmp_path / "face_mass.hjson", []
    cases = [("C", "FP64"), ("F", "FP64"), ("C", "FP32")]
    for layout, precision in cases:
        save(path, 8, layout, precision)
        texts.append(path.read_text())
    drop_alternatives(path, TITAN_V, "FP32", KEY, {"layout": "F"})
    drop_alternatives(path, TITAN_V, "FP32", SizeKey(rows=7), {"layout": "C"})
    for layout, precision in reversed(cases):
        assert path.read_text() == texts.pop()
        drop_alternatives(path, TITAN_V, precision, KEY, {"layout": layout})
    assert not list(tmp_path.iterdir())
