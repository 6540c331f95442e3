"""The drivers, cards and libraries that users have, faults included."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pyopencl as cl
import pytest
from helpers import H100, SIMPLE, recipe_text, write

from facemass.errors import NotApplicable
from facemass.kernel import loopy_versions
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.library import Library
from facemass.runtime.build import build
from facemass.runtime.devices import queue_on
from facemass.runtime.opencl import pocl_wheel
from facemass.runtime.opencl.devices import describe
from facemass.schedule.step import parse_steps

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
def unknown_cpu(cl_queue, tmp_path, monkeypatch, empty_cache):
    if not pocl_wheel.is_from_wheel(cl_queue.device):
        pytest.skip("needs the PoCL of the extra cpu as the best device")
    site = write(tmp_path / "site/sitecustomize.py", UNKNOWN_CPU).parent
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def test_an_unknown_cpu_builds_on_the_users_own_queue(unknown_cpu):
    done = python("-c", OWN_QUEUE)
    assert done.returncode == 0, done.stderr


def test_an_unknown_cpu_builds_in_workers(unknown_cpu, recipes):
    assert "2 ok, 0 failed" in python("-m", "facemass", "validate", recipes).stdout


@pytest.mark.parametrize(
    ("given", "avx512", "taken"),
    [
        (b"znver3", True, b"skylake-avx512"),
        (b"znver3", False, b"znver3"),
        (b"generic", False, b"haswell"),
        (b"icelake-server", True, b"icelake-server"),
    ],
)
def test_only_a_name_that_hides_the_cpu_is_replaced(monkeypatch, given, avx512, taken):
    flags = "avx avx2 bmi2 fma" + " avx512f avx512bw avx512cd avx512dq avx512vl" * avx512
    monkeypatch.setattr(pocl_wheel.Path, "read_text", lambda _: flags)
    name, platform = ctypes.c_char_p(given), SimpleNamespace(version=pocl_wheel._PLATFORM)
    address = ctypes.addressof(name) - pocl_wheel._CPU_NAME_OFFSET
    device = {"version": pocl_wheel._DEVICE, "int_ptr": address, "parent_device": None}
    pocl_wheel.name_unknown_cpu(SimpleNamespace(platform=platform, **device))
    assert name.value == taken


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


@pytest.fixture
def hopper_card():
    """Stands in for an H100, whose compiler is the test's to supply."""
    card = Mock(
        extensions="cl_nv_device_attribute_query", type=cl.device_type.GPU, driver_version="580",
        compute_capability_major_nv=9, compute_capability_minor_nv=0, local_mem_size=48 * 1024,
        max_parameter_size=4352, max_work_item_sizes=[1024],
        native_vector_width_float=1, native_vector_width_double=1,
    )  # fmt: skip
    card.platform.version = "OpenCL 3.0"
    return card


def test_tensor_cores_need_a_compiler_that_accepts_them(hopper_card, monkeypatch, empty_cache):
    builds = Mock(side_effect=[cl.RuntimeError("ptxas refuses it"), None])
    monkeypatch.setattr(cl, "Context", Mock())
    monkeypatch.setattr(cl, "Program", Mock(return_value=Mock(build=builds)))
    refused, accepted, remembered = (describe.__wrapped__(hopper_card) for _ in range(3))
    assert not refused.has_tensor_cores and refused.local_memory == 48 * 1024
    assert accepted.has_wide_tensor_cores and accepted.local_memory == 227 * 1024
    assert remembered == accepted


def test_the_context_of_our_own_queue_is_kept(queue, cl_queue):
    # Besides the queue's own reference, a driver counts one for each handle.
    script = "import gc; from facemass.runtime.devices import *; queue = queue_on(find_device()); "
    script += "gc.collect(); print(queue.native.context.reference_count)"
    context = cl.Context([cl_queue.device])
    kept = cl.CommandQueue(context)
    assert int(python("-c", script).stdout) == kept.context.reference_count
    assert queue_on(queue.device) is queue


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA GH200 480GB", "H200"),
        ("NVIDIA GH200 144G HBM3e", "H200"),
        ("NVIDIA H100L-94C", "H100"),
        ("NVIDIA H100XM-80C", "H100"),
        ("NVIDIA H100 NVL", "H100"),
    ],
)
def test_the_names_of_a_model(name, model):
    sets = Library().sets()
    assert sets.chain(replace(H100, name=name, capability=None))[0] == sets.named(model)


@pytest.mark.parametrize(("arrays", "fits"), [(82, True), (84, False)])
def test_a_kernels_arguments_must_fit_the_device(queue, tmp_path, arrays, fits):
    # With its offset an array takes 12 bytes. The result, the number and the count take 24.
    names, shape = [f"u{n}" for n in range(arrays)], {"shape": ["nelements", "ndofs"]}
    kernel = {
        "domain": "{[iel, i]: 0 <= iel < nelements and 0 <= i < ndofs}",
        "instructions": f"result[iel, i] = dt * ({' + '.join(f'{u}[iel, i]' for u in names)})",
        "arrays": {"dt": {"kind": "scalar"}} | dict.fromkeys([*names, "result"], shape),
    }
    problem = make_problem(load_kernel(write(tmp_path / "many.hjson", json.dumps(kernel))), 1)
    device = queue.device
    assert device.argument_bytes >= 1024
    arguments = (problem, parse_steps(SIMPLE), queue, replace(device, argument_bytes=1024))
    if fits:
        assert build(*arguments).code.argument_bytes == 12 * arrays + 24
    else:
        with pytest.raises(NotApplicable, match="take 1032 bytes and this device passes 1024"):
            build(*arguments)


def test_commits_of_loopy_with_one_number_share_no_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    write(tmp_path / "loopy/__init__.py", "")
    keys = set()
    for text in ("import islpy", "import namedisl as nisl"):
        write(tmp_path / "loopy/kernel/__init__.py", text)
        done = python("-c", "import facemass; print(facemass.cache.toolchain())")
        assert done.returncode == 0, done.stderr
        keys.add(done.stdout)
    assert len(keys) == 2


def test_loopys_main_gets_its_domains_from_namedisl(monkeypatch):
    namedisl = pytest.importorskip("namedisl")
    monkeypatch.setattr(loopy_versions, "_namedisl", namedisl)
    domain = loopy_versions.loopy_domain("[n] -> {[i]: 0 <= 2 * i < n}")
    assert isinstance(domain, namedisl.Set) and loopy_versions.names_in(domain) == {"i", "n"}


def test_a_compiler_that_always_talks_causes_no_warning(empty_cache):
    script = """
import warnings, numpy as np, pyopencl as cl, facemass, facemass.cli.main
cl._cl._Program._get_build_logs = lambda self: [("the device", "a remark")]
warnings.simplefilter("error", cl.CompilerWarning)
queue = facemass.runtime.devices.queue_of(None).native
view = cl.array.to_device(queue, np.ones((8, 4)))[::2]
facemass.operator("elwise_linear", queue, order=1)(view)
facemass.einsum(queue, "ej,ji->ei", view[:, :0], np.ones((0, 3)))
facemass.cli.main.main(["bench", "--order", "1", "--elements", "99", "--precision", "FP32"])
"""
    done = python("-c", script)
    assert done.returncode == 0 and "compiler output" not in done.stderr, done.stderr
