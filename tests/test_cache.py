from unittest.mock import Mock

import pyopencl as cl
import pytest
from helpers import H100, SIMPLE, finish, start, write

from facemass.cache import remember
from facemass.errors import FacemassError, RecipeError, WrongResult
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.build import build
from facemass.runtime.opencl.devices import all_devices
from facemass.schedule.step import parse_steps
from facemass.tuning.trial import Journal, Trial

SOLVER = """
import sys, numpy as np, facemass
op = facemass.operator("face_mass", order=1)
assert abs(op(np.ones((4, 9, 3))).sum() - 9 * 4 * 2) < 1e-12
print(not sys.modules.keys().isdisjoint(["loopy", "modepy", "pymbolic"]))
"""
KILLED_IN_MID_WRITE = """
import os, pathlib
from facemass.cache import remember
def half(path, content):
    with path.open("wb") as file:
        file.write(content[:40])
    os.kill(os.getpid(), 9)
pathlib.Path.write_bytes = half
remember("test", "key", lambda: "killed" * 99)
"""


def test_processes_share_a_cold_cache_and_a_warm_one_needs_no_loopy(empty_cache):
    for process in [start("-c", SOLVER) for _ in range(4)]:
        finish(process)
    assert finish(start("-c", SOLVER)).strip() == "False"


def test_a_value_is_computed_once(empty_cache):
    assert [remember("test", "key", lambda n=n: n) for n in (1, 2)] == [1, 1]
    assert remember("test", "other", lambda: 3) == 3


def test_a_kill_in_mid_write(empty_cache):
    process = start("-c", KILLED_IN_MID_WRITE)
    process.communicate()
    assert process.returncode == -9
    assert remember("test", "key", lambda: "fresh") == "fresh"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-3], lambda b: b.replace(b"old", b"odd")]
)
def test_a_corrupt_entry_is_replaced(empty_cache, damage):
    remember("test", "key", lambda: "old")
    (entry,) = (empty_cache / "test").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [remember("test", "key", lambda n=n: n) for n in ("new", "newer")] == ["new", "new"]


def test_a_cache_that_cannot_be_written(empty_cache):
    # Permissions do not stop root. A file where the folder should be stops everyone.
    empty_cache.write_text("")
    assert finish(start("-c", SOLVER)).strip() == "True"


def test_a_library_cache_that_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path / "file", "") / "below"))
    output = finish(start("-c", SOLVER))
    assert output.count(f"cache folder {tmp_path}/file/below") == 1 and "Traceback" not in output


def test_a_pocl_cache_that_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(write(tmp_path / "file", "") / "below"))
    monkeypatch.setattr(cl, "get_platforms", list)
    with pytest.raises(FacemassError, match=f"{tmp_path}/file/below"):
        all_devices.__wrapped__()


@pytest.mark.parametrize(
    ("place", "failure"),
    [
        ("facemass.runtime.build.compile_code", RecipeError("the compiler was killed")),
        ("facemass.runtime.verify.verify", WrongResult("a bit flipped")),
        ("loopy.generate_code_v2", MemoryError()),
        ("loopy.split_iname", OSError("No space left on device")),
    ],
    ids=repr,
)
def test_a_passing_failure_is_forgotten(queue, empty_cache, monkeypatch, place, failure):
    problem, steps = make_problem(load_kernel("mass"), 1), parse_steps(SIMPLE)
    with monkeypatch.context() as patch, pytest.raises(RecipeError):
        patch.setattr(place, Mock(side_effect=failure))
        build(problem, steps, queue)
    assert build(problem, steps, queue).code.group_shape == (32,)


def test_a_wrong_result_that_repeats_is_remembered(queue, empty_cache, monkeypatch):
    problem, verify = make_problem(load_kernel("mass"), 1), Mock(side_effect=WrongResult("off"))
    monkeypatch.setattr("facemass.runtime.verify.verify", verify)
    for _ in range(3):
        with pytest.raises(WrongResult, match="off"):
            build(problem, parse_steps(SIMPLE), queue)
    assert verify.call_count == 2


def test_a_fault_of_the_recipe_is_remembered(queue, empty_cache, monkeypatch):
    problem, steps = make_problem(load_kernel("mass"), 1), parse_steps([["split_iname", ["k", 2]]])
    for _ in range(2):
        with pytest.raises(RecipeError, match="no iname 'k'"):
            build(problem, steps, queue)
        monkeypatch.delattr("facemass.runtime.generate.generate", raising=False)


def test_other_build_flags_need_another_verdict(queue, cl_queue, empty_cache, monkeypatch):
    for flags in ("", "-cl-mad-enable"):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", flags)
        build(make_problem(load_kernel("mass"), 1), parse_steps(SIMPLE), queue)
    assert len(list((empty_cache / "kernels").iterdir())) == 2


def test_a_resumed_search_tries_failures_again(empty_cache):
    journal = Journal(Case(make_problem(load_kernel("mass"), 1), 100), H100)
    timed = Trial("baked", {}, [], seconds=1.0)
    journal.append(Trial("baked", {}, [], failure="it crashed the compiler"))
    journal.append(timed)
    assert journal.read() == [timed]
