"""A key below 10 is an order, unless it opens a run of the node counts of triangles."""

import json

import numpy as np
import pytest
from helpers import SIMPLE, TITAN_V, recipe_text, write

import facemass
from facemass.cli.main import main
from facemass.recipe.reader import read_recipes


def recipes(folder, keys):
    text = recipe_text("\n".join(f'"{key}": {SIMPLE}' for key in keys))
    return write(folder / "diff_2_axis.hjson", text)


@pytest.mark.parametrize(
    ("keys", "orders"),
    [
        ([6, 10, 15], []),
        ([21, 15, 10, 6, 3], []),
        ([6], [6]),
        ([3, 6], [3, 6]),
        ([6, 10, 20], [6]),
        ([3, 15], [3]),
        ([5, 6, 10, 15], [5, 6]),
        ([6, "10x10", "15x15"], [6]),
    ],
    ids=str,
)
def test_which_keys_are_orders(tmp_path, keys, orders):
    entries = read_recipes(recipes(tmp_path, keys)).entries
    assert [entry.key.order for entry in entries if entry.key.order] == orders


def test_choosing_takes_6_for_a_node_count(queue, tmp_path):
    folder = recipes(tmp_path, [6, 10, 15]).parent
    op = facemass.operator("diff", queue, order=2, dim=2, recipes=folder, recipe_set=TITAN_V)
    reason = op.explain(np.ones((9, 6))).reason
    assert reason.startswith("entry 6 ") and "exact shape" in reason


def test_validate_checks_them_on_triangles(tmp_path):
    path, report = recipes(tmp_path, [6, 10, 15]), tmp_path / "report.json"
    assert main(["validate", str(path), "--dim", "2", "--json", str(report)]) == 0
    results = json.loads(report.read_text())["results"]
    assert [(r["order"], r["shape"]) for r in results] == [(2, "6x6"), (3, "10x10"), (4, "15x15")]
