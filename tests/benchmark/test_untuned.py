"""benchmarks/untuned.py"""

import json
import re
import runpy
from types import SimpleNamespace

import pytest
from helpers import H100, ROOT

from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.search.default import default_recipes

untuned = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/untuned.py")))


def test_a_group_is_timed_beside_its_peer(queue, tmp_path, monkeypatch, capsys):
    few = untuned.Group("--kernel lift --order 1 --fields 2 --precision FP64")
    monkeypatch.setitem(untuned.GROUPS, "few", few)
    path = tmp_path / "cells.json"
    untuned.main(["--group", "few", "--peer", "numpy", "--elements", "301", "--json", str(path)])

    (cell,) = json.loads(path.read_text())["results"]
    assert (cell["group"], cell["kernel"], cell["elements"]) == ("few", "lift", 301)
    assert f"{cell['peers']['numpy'] / cell['seconds']:.2f}x" in capsys.readouterr().out


@pytest.mark.parametrize(("group", "count"), [("per_element", 32), ("fields", 9), ("dense", 10)])
def test_a_groups_flags_select_its_cells(queue, group, count):
    assert len(untuned.GROUPS[group].jobs(queue.device, 301)) == count


@pytest.mark.parametrize(("card", "shapes"), [("a100", {"m8n8k4"}), ("v100", set())])
def test_an_older_card_gets_its_own_instructions(card, shapes):
    lift, device = make_problem(load_kernel("lift"), 6), untuned.GROUPS[card].target(H100)
    code = generate(lift, default_recipes(lift, device)[0], device)
    assert set(re.findall(r"m\d+n\d+k\d+", code.source)) == shapes
