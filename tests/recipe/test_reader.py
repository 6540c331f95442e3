"""Recipe files as people save and type them."""

import json
import re
from pathlib import Path

import hjson
import pytest
from helpers import TITAN_V, recipe_text, write
from hypothesis import given, settings
from hypothesis import strategies as st

from facemass.errors import RecipeError
from facemass.recipe.library import kernel_names
from facemass.recipe.reader import parse_recipes, read_recipes

CLEAN = recipe_text("""3: [
["split_iname", ["iel", 64], {outer_tag: "g.0", slabs: [0, 1]}]
["tag_inames", ["iel_inner:l.0"], {force: false}]
]
35: [
["add_inames_for_unused_hw_axes"]
]
"56x84": [{layout: "F", elements: 1000, steps: [["bake_matrix"]]}, {steps: null}]""")
PATH = Path("face_mass.hjson")


def meaning(file):
    return [
        (
            e.recipe_set,
            e.precision,
            e.key,
            [(a.steps, a.conditions, a.elements, a.fault) for a in e.alternatives],
        )
        for e in file.entries
    ]


def first_fault(text):
    for entry in parse_recipes(PATH, text).entries:
        for alternative in entry.alternatives:
            if alternative.fault:
                raise alternative.blame(alternative.fault)


def test_keys_are_orders_dof_counts_or_shapes():
    keys = [entry.key for entry in parse_recipes(PATH, CLEAN).entries]
    assert [(k.order, k.rows, k.columns) for k in keys] == [
        (3, None, None),
        (None, 35, None),
        (None, 56, 84),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("# Größe für 日本\n" + CLEAN).encode(),
        ("# Größe\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("FP64", "fp64").replace(TITAN_V, TITAN_V.upper()).encode(),
        CLEAN.replace("3: [", '"3" : [').replace("56x84", "56X84").replace('"F"', '"f"').encode(),
        CLEAN.replace('"F"', '" F "').encode(),
        CLEAN.replace("false", '"False"').replace("64]", '"64"]').encode(),
        CLEAN.replace('["iel_inner:l.0"]', '[[["iel_inner", "l.0"]]]').encode(),
        CLEAN.replace('["iel_inner:l.0"]', '[{iel_inner: "l.0"}]').encode(),
        CLEAN.replace("iel_inner:l.0", " iel_inner : l.0").encode(),
        CLEAN.replace('["iel", 64], {', '["iel"], {inner_length: 64, ').encode(),
        CLEAN.replace("\n}\n}\n}", "\n}\n}\n1d7cab16-19bd-4474-95f2-44ed1c0e60df: {}\n}").encode(),
        CLEAN.strip()[1:-1].encode(),
        hjson.dumps(hjson.loads(CLEAN)).encode(),
        json.dumps(hjson.loads(CLEAN)).encode(),
    ],
    ids=range(17),
)
def test_spelling_and_encoding_change_nothing(tmp_path, saved):
    (tmp_path / PATH).write_bytes(saved)
    file = read_recipes(tmp_path / PATH)
    assert meaning(file) == meaning(parse_recipes(PATH, CLEAN))
    assert not file.warnings


@pytest.mark.parametrize("key", ["35: [", '"35":[', "35:\n[", "35: [ # tuned by hand"])
def test_an_unclosed_list_gives_both_entries_and_a_warning(key):
    file = parse_recipes(PATH, CLEAN.replace("]\n35: [", key))
    assert meaning(file) == meaning(parse_recipes(PATH, CLEAN))
    (warning,) = file.warnings
    assert warning.startswith("face_mass.hjson:7: the list opened on line 4 is never closed")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("35: [", "3: [", ":8: duplicate key '3', first given on line 4"),
        ("35: [", "03: [", ":8: duplicate key '03'"),
        ("35: [", "20: [", ":4: order 3 and the DOF count 20 on line 8"),
        ("FP64: {", "fp64: {}\nFP64: {", ":4: duplicate key 'FP64'"),
        ("FP64", "FP16", ":3: expected FP32, FP64"),
        (TITAN_V, "titan", ":2: expected a recipe set's UUID"),
        ("slabs", 'outer_tag: "g.1", slabs', ":5: duplicate key 'outer_tag'"),
        ('"g.0"', "g.0", ":5: .* put it in quotes"),
        ('"g.0",', "g.0,\n", ":5: entry FP64 3: step 1, split_iname: .* put it in quotes"),
        ("null}]", "null}", "the list opened on line 11 is never closed"),
        ("35: [", "/* 35: [", "never closed"),
        ("64]", "1e999]", ":5: this number is too large"),
        (
            "64]",
            "0]",
            ":5: entry FP64 3: step 1, split_iname: inner_length must be an integer from 1",
        ),
        (
            "tag_inames",
            "tag_iname",
            r":6: entry FP64 3: step 2.*did you mean tag_inames.*available: split",
        ),
        ("outer_tag", "outer", "no keyword 'outer'.*available: .*outer_tag"),
        ("layout", "layuot", ":11: entry FP64 56x84: no key 'layuot'; available: layout"),
        ('"F"', '"G"', "layout must be one of C, F"),
        ("64]", "[" * 5000, "nest deeper than the limit of 16"),
        ('["bake_matrix"]', '["bake_matrix"]' * 65, "more than the limit of 64"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_name_the_file_the_line_and_the_cause(old, new, message):
    with pytest.raises(RecipeError, match=message) as caught:
        first_fault(CLEAN.replace(old, new, 1 if old != "64]" else -1))
    assert str(caught.value).startswith("face_mass.hjson:")


def test_a_file_that_is_too_large_or_not_utf8_is_refused(tmp_path):
    with pytest.raises(RecipeError, match="larger than the limit"):
        read_recipes(write(tmp_path / PATH, CLEAN + "#" * 2**20))
    (tmp_path / PATH).write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(RecipeError, match="save the file as UTF-8"):
        read_recipes(tmp_path / PATH)


@pytest.mark.parametrize(
    ("path", "kernel"),
    [
        ("face_mass_transform.hjson", "face_mass"),
        ("diff_3d_transform.hjson", "diff"),
        ("diff_3_axis.hjson", "diff"),
        ("Lift.HJSON", "lift"),
        ("grad/my-card.hjson", "grad"),
        ("grad/lift.hjson", "lift"),
    ],
)
def test_the_file_or_its_folder_names_the_kernel(path, kernel):
    assert kernel_names(Path(path)) == {kernel}


SPLINTERS = [*"[]{},:\"'#\n\\0-é\0", "'''", "/*", "//", "null", "9" * 5000, "1e400", "5:[", "²"]


@settings(max_examples=1500)
@given(
    st.lists(
        st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 6), st.sampled_from(["", *SPLINTERS])),
        max_size=4,
    )
)
def test_a_damaged_file_is_read_or_refused_with_its_line(edits):
    text = CLEAN
    for at, removed, inserted in edits:
        text = text[:at] + inserted + text[at + removed :]
    try:
        first_fault(text)
    except RecipeError as error:
        assert re.match(r"face_mass.hjson:\d+: ", str(error))
