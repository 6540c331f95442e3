"""Checks that share no code with facemass's own verification."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyopencl.array as cla
import pytest

import facemass
from facemass.device import Device
from facemass.dialect import CUDA
from facemass.schedule.step import parse_steps
from facemass.search.catalogue import STRATEGIES
from facemass.search.subject import Subject
from facemass.search.unit import LARGE_CALL_BYTES
from facemass.validation import run_checks, survey

ROOT = Path(__file__).parent.parent
TITAN_V = "72a3ce98-5d21-48bf-b402-6ee96bafd1b6"
H100 = Device(
    "NVIDIA H100 80GB HBM3", "NVIDIA Corporation", driver="580", compute_units=132,
    max_group_size=1024, local_memory=227 * 1024, capability=(9, 0),
)  # fmt: skip
SIMPLE = [["split_iname", ["iel", 32], {"outer_tag": "g.0", "inner_tag": "l.0"}]]

# Each kernel's einsum: the matrix, vec, the factors by name, and the result.
EINSUMS = {
    "face_mass": ("ifj", "fej", {"jac": "fej"}, "ei"),
    "lift": ("ifj", "fej", {"jac": "fej", "inv_jac": "ei"}, "ei"),
    "elwise_linear": ("ij", "ej", {}, "ei"),
    "mass": ("ij", "ej", {"jac": "ej"}, "ei"),
    "inverse_mass": ("ij", "ej", {"inv_jac": "ei"}, "ei"),
    "diff": ("rij", "ej", {}, "rei"),
    "grad": ("rij", "ej", {"metric": "xrei"}, "xei"),
    "weak_grad": ("rij", "ej", {"metric": "xrej"}, "xei"),
    "div": ("rij", "xej", {"metric": "xrei"}, "ei"),
    "weak_div": ("rij", "xej", {"metric": "xrej"}, "ei"),
}


def needs(program, package):
    """Skips without a system program, except in CI, which must have it."""
    missing = not shutil.which(program) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"needs {package}")


needs_oclgrind = needs("oclgrind", "Oclgrind")
needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpiexec") and find_spec("mpi4py")) and not os.environ.get("CI"),
    reason="needs mpiexec and mpi4py",
)


def random_call(kernel, matrix, elements, factor="node", fields=None):
    """Arrays for a call in layout C, and NumPy's result in float64."""
    mat, vec, factors, result = EINSUMS[kernel]
    lengths = dict(zip(mat, matrix.shape, strict=True)) | {"e": elements, "n": fields}
    lengths["x"] = lengths.get("r")
    if fields:
        vec, result = "n" + vec, "n" + result
    terms = {"vec": vec} | (factors if factor != "none" else {})
    random, arrays = np.random.default_rng(elements), {}
    for name, indices in terms.items():
        shape = [lengths[index] for index in indices]
        shape[-1] = 1 if factor == "element" and name != "vec" else shape[-1]
        arrays[name] = random.standard_normal(shape).astype(matrix.dtype)
    operands = [array.astype(float) for array in (matrix, *arrays.values())]
    return arrays, np.einsum(
        f"{mat},{','.join(terms.values())}->{result}", *operands, optimize=True
    )


def assert_close(got, expected):
    assert got.shape == expected.shape
    limit = 2e-6 if got.dtype == np.float32 else 1e-13
    assert np.linalg.norm(got - expected) <= limit * np.linalg.norm(expected)


def to_device(queue, values):
    """As a user's array on that device: PyOpenCL's or CuPy's."""
    if queue.device.dialect == CUDA:
        return pytest.importorskip("cupy").array(values)
    return cla.to_device(queue.native, values)


def check_operator(op, queue, kernel, elements, layout="C", **call):
    """Calls with `out` in the middle of a larger array, none of which else may change."""
    arrays, expected = random_call(kernel, op.matrix, elements, **call)
    if layout == "F":
        arrays = {name: array.swapaxes(-1, -2).copy() for name, array in arrays.items()}
        expected = expected.swapaxes(-1, -2)
    guard = 40_001
    padded = to_device(queue, np.full(expected.size + 2 * guard, 7, op.matrix.dtype))
    out = padded[guard:-guard].reshape(expected.shape)
    assert op(**{name: to_device(queue, a) for name, a in arrays.items()}, out=out) is out
    written = padded.get()
    assert (written[:guard] == 7).all() and (written[-guard:] == 7).all()
    assert_close(written[guard:-guard].reshape(expected.shape), expected)


def assert_no_race(tmp_path, kernel, steps):
    write(tmp_path / f"{kernel}.hjson", json.dumps({TITAN_V: {"FP64": {"2": steps}}}))
    (verdict,) = run_checks(survey([tmp_path]).checks, None, seconds=300, races=True)
    assert verdict.ok, verdict.message


def candidates_of(strategy, problem, device):
    """The most promising first. To list those of all strategies would take seconds."""
    found = STRATEGIES[strategy](Subject(problem, device, LARGE_CALL_BYTES))
    return sorted(found, key=lambda candidate: -candidate.prediction)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def variant_of_div(tmp_path, old, new):
    text = (ROOT / "kernels/div.hjson").read_text()
    assert old in text
    return write(tmp_path / "mine.hjson", text.replace(old, new))


def recipe_text(entries, uuid=TITAN_V, precision="FP64"):
    """The entries start on line 4."""
    return f"{{\n{uuid}: {{\n{precision}: {{\n{entries}\n}}\n}}\n}}\n"


def start(*arguments, launcher=()):
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output
    return output


def check_fallback_without_symmetry(queue, folder, folding, plain):
    """A matrix with the symmetry gets `folding`, and one that just misses it `plain`."""
    alternatives = [{"steps": folding}, {"steps": plain}]
    (folder / "mass.hjson").write_text(json.dumps({TITAN_V: {"FP64": {"20x20": alternatives}}}))
    matrix = facemass.element("tetrahedron", 3).matrix("mass")
    for change, expected in ((0, folding), (1e-12, plain)):
        given = matrix + change * matrix.max() * np.tri(20)
        op = facemass.operator("mass", queue, matrix=given, recipes=folder, recipe_set=TITAN_V)
        assert parse_steps(op.explain(np.ones((5, 20))).steps) == parse_steps(expected)
        check_operator(op, queue, "mass", 5, factor="none")
