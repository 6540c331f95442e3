"""Drivers that do not know the CPU, or that build nothing."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from helpers import SIMPLE, recipe_text, write

from facemass import pocl_wheel

# As sitecustomize.py, it leaves each process's driver as LLVM leaves it on a CPU that is too new.
UNKNOWN_CPU = """
import ctypes, pyopencl as cl
(device,) = (d for p in cl.get_platforms() if "3.0-rc2" in p.version for d in p.get_devices())
generic = ctypes.create_string_buffer(b"generic")
ctypes.c_void_p.from_address(device.int_ptr + 640).value = ctypes.addressof(generic)
"""
OWN_QUEUE = """
import numpy as np, pyopencl as cl, pytest, facemass
from sitecustomize import device
context = cl.Context([device])
with pytest.raises(cl.Error, match="generic"):
    cl.Program(context, "__kernel void nothing() {}").build()
op = facemass.operator("face_mass", cl.CommandQueue(context), order=1)
assert np.isclose(op(np.ones((4, 9, 3))).sum(), 9 * 4 * 2)
"""


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def recipes(tmp_path):
    return write(tmp_path / "face_mass.hjson", recipe_text(f"1: {SIMPLE}\n2: {SIMPLE}"))


@pytest.fixture
def unknown_cpu(queue, tmp_path, monkeypatch, empty_cache):
    if not pocl_wheel.is_from_wheel(queue.device):
        pytest.skip("needs the PoCL of the extra cpu as the best device")
    site = write(tmp_path / "site/sitecustomize.py", UNKNOWN_CPU).parent
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def test_an_unknown_cpu_builds_on_the_users_own_queue(unknown_cpu):
    done = python("-c", OWN_QUEUE)
    assert done.returncode == 0, done.stderr


def test_an_unknown_cpu_builds_in_workers(unknown_cpu, recipes):
    assert "2 ok, 0 failed" in python("-m", "facemass", "validate", recipes).stdout


@pytest.mark.parametrize(
    ("platform", "version"),
    [
        (pocl_wheel._PLATFORM.replace("14.0.6", "14.0.0"), pocl_wheel._DEVICE + "generic"),
        (pocl_wheel._PLATFORM, pocl_wheel._DEVICE.replace("x86_64", "aarch64") + "generic"),
    ],
)
def test_other_builds_of_pocl_are_left_alone(platform, version):
    # It has no address to read or write.
    device = SimpleNamespace(platform=SimpleNamespace(version=platform), version=version)
    pocl_wheel.name_unknown_cpu(device)
    assert not pocl_wheel.is_from_wheel(device)


@pytest.mark.parametrize("command", ["bench", "show", "validate", "tune"])
def test_a_driver_that_builds_nothing_is_named_once(command, recipes, empty_cache):
    flags = ("--order", "1,2", "--recipes", recipes)
    done = python("-m", "facemass", command, *flags, PYOPENCL_BUILD_OPTIONS="-no-such-flag")
    output = done.stdout + done.stderr
    assert done.returncode == 2 and "Traceback" not in output
    assert output.count("trivial kernel") == output.count("pocl-cpu") == 1
