"""benchmarks/untuned.py"""

import json
import runpy
from types import SimpleNamespace

import pytest
from helpers import H100, ROOT

from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.transform.step import needs_tensor_cores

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


def test_only_the_a100_of_the_older_cards_uses_tensor_cores():
    lift = make_problem(load_kernel("lift"), 6)
    steps = {card: untuned.GROUPS[card].policy(lift, H100).steps for card in ("a100", "v100")}
    assert needs_tensor_cores(steps["a100"]) and not needs_tensor_cores(steps["v100"])
