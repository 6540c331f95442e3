import pytest
from helpers import finish, start

from facemass.cache import remember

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
