"""Exported kernels are built by the user's compilers, and run where they can reach the device."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from helpers import H100, ROOT, TITAN_V, recipe_text, write
from kernel_files import write_kernel

from facemass.cli.main import main
from facemass.dialect import CUDA
from facemass.export.source import export
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Choice
from facemass.runtime.generate import generate
from facemass.runtime.opencl.pocl_wheel import is_from_wheel
from facemass.schedule.step import parse_steps

WAVE, EXAMPLE = ROOT / "examples/wave_stage.hjson", ROOT / "examples/wave_in_c.c"
CHECK = """
#include <stdio.h>
#include "mine.h"
int main(void)
{
  mine_handle *handle;
#ifdef CL_VERSION_1_0
  cl_platform_id platform;
  cl_device_id device;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
#else
  void *queue = NULL;
#endif
  if (mine_create(&handle, queue)) return 1;
  const int first = mine_check(handle), second = mine_check(handle);
  printf("%d %d %d %d", first, second, mine_run(handle, 0, 0, 0, 0), mine_run(handle, 1, 0, 0, 0));
  mine_destroy(handle);
}
"""


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def exported(queue, command, tmp_path):
    """Exports, and returns the header and the source. CI must be able to compile them."""
    if queue.device.dialect != CUDA and not os.environ.get("CI"):
        try:
            output_of("cc", "-xc", "-E", "-include", "CL/cl.h", os.devnull)
        except (AssertionError, OSError):
            pytest.skip("needs a C compiler and OpenCL's headers")

    def run(*flags):
        report = command("export", "--device", queue.device.address, "--output", tmp_path, *flags)
        return [tmp_path / path for path in report["results"][0]["files"]]

    return run


@pytest.fixture
def run_with(queue, tmp_path):
    """Builds a program on an exported source as its header says, and returns what it prints."""
    if queue.device.name == "Emulated" or (
        queue.device.dialect != CUDA and is_from_wheel(queue.native.device)
    ):
        pytest.skip("needs a driver that programs other than Python can find")

    def run(program, source):
        if source.suffix == ".cu":
            build = re.search(r"Build: (.*) -c", source.with_suffix(".h").read_text())[1].split()
        else:
            build = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror"]
        libraries = ["-lm"] + ["-lOpenCL"] * (source.suffix == ".c")
        output_of(*build, f"-I{tmp_path}", program, source, *libraries, "-o", tmp_path / "program")
        return output_of(tmp_path / "program")

    return run


def test_the_example_in_c(run_with, exported):
    _, source = exported("--kernel", WAVE, "--element", "hexahedron", "--order", 4)
    assert 0 < float(run_with(EXAMPLE, source).split()[-1]) < 1e-5


@pytest.mark.parametrize(
    ("steps", "flags"),
    [
        ([["stage", [4, 32], {"groups_per_unit": 2}], ["tile_registers", [2, 4]]], ["FP32", "F"]),
        (
            [["stage", [4, 1], {"rewrite": True, "scratch": True, "groups_per_unit": 1}]],
            ["FP64", "C"],
        ),
    ],
)
def test_the_check_tells_right_from_wrong(run_with, exported, tmp_path, steps, flags):
    precision, layout = flags
    entry = f"2: {steps}".replace("True", "true")
    recipes = write(tmp_path / "grad.hjson", recipe_text(entry, precision=precision))
    _, source = exported(
        "--kernel", "grad", "--order", 2, "--precision", precision, "--layout", layout,
        "--recipes", recipes, "--recipe-set", TITAN_V, "--name", "mine",
    )  # fmt: skip
    program = write(tmp_path / "check.c", CHECK)
    assert run_with(program, source) == "0 0 0 -9002"
    # One input is off by about a thousandth.
    last, bit = r"(input_vec\[\] = {[^}]*)(0x\w+)(,\n})", 1 << (13 if precision == "FP32" else 10)
    source.write_text(
        re.sub(last, lambda m: m[1] + hex(int(m[2], 16) ^ bit) + m[3], source.read_text())
    )
    assert run_with(program, source).startswith("-9001 -9001")


def test_names_stay_names(exported, tmp_path):
    instructions = "result[iel, i] = handle * I[iel, i] + new[iel, i] + new_[iel, i] + call[iel, i]"
    arrays = dict.fromkeys(["I", "new", "new_", "call", "result"], "nelements ndofs")
    path = write_kernel(tmp_path, "i < ndofs", instructions, arrays | {"handle": ": scalar"})
    path = path.rename(tmp_path / '2 "é* ??\\.hjson')
    header, source = exported("--kernel", path, "--order", 1)
    assert header.name == "kernel_2________.h" and "new__" in header.read_text()
    assert header.read_bytes().isascii() and source.read_bytes().isascii()
    for language in ("c", "c++"):
        output_of("g++", f"-x{language}", "-fsyntax-only", "-include", "complex.h", header)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_builds_the_example_for_hopper(tmp_path):
    pytest.importorskip("cuda.bindings")
    from facemass.runtime.cuda.compiler import compile_source

    device = replace(H100, dialect=CUDA)
    problem = make_problem(load_kernel(WAVE), 1, dim="hexahedron")
    steps = [["stage", [16, 64], {"rewrite": True, "registers": 128}], ["use_tensor_cores"]]
    queue = SimpleNamespace(device=device, compile=partial(compile_source, architecture="sm_90a"))
    executable = SimpleNamespace(code=generate(problem, parse_steps(steps), device), queue=queue)
    # The same kernel twice in one program must not clash.
    for name in ("wave_stage", "again"):
        for file, text in export(name, problem, Choice(steps, "", ""), executable).items():
            write(tmp_path / file, text)
    build = re.search(r"Build: (.*) -c", (tmp_path / "again.h").read_text())[1].split()
    assert build[-1] == "arch=compute_90a,code=sm_90a"
    output_of(*build, f"-I{tmp_path}", EXAMPLE, *tmp_path.glob("*.cu"), "-o", tmp_path / "wave")


def test_one_case_at_a_time(tmp_path, capsys):
    assert main(["export", "--order", "1,2", "--output", str(tmp_path)]) == 2
    assert "the flags select 2" in capsys.readouterr().err and not list(tmp_path.iterdir())
