"""Calls on CuPy's arrays and on any that speak DLPack, on a card or else on the emulator."""

import gc
import json
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SIMPLE, assert_close, check_operator, random_call
from kernel_files import run, write_kernel
from meshes import MIXED_2D, gmsh_file, with_ghosts

import facemass
from facemass import FacemassError
from facemass.cli.main import main
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.build import build
from facemass.schedule.step import parse_steps

IN_SCRATCH = [["stage", [4, 32], {"rewrite": True, "scratch": True, "groups_per_unit": 1}]]


@pytest.fixture(scope="module")
def mass(queue):
    return facemass.operator("mass", "cuda", order=1, steps=SIMPLE)


class Foreign:
    """An array of a library that facemass does not know."""

    def __init__(self, array, is_versioned=True, card=0):
        self.array, self.is_versioned, self.device = array, is_versioned, card

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream, max_version=None):
        if max_version and not self.is_versioned:
            raise TypeError("no such keyword")
        return self.array.__dlpack__(stream=stream, max_version=max_version)


def test_results_are_of_the_first_arrays_kind(cupy, mass):
    arrays, expected = random_call("mass", mass.matrix, 9)
    result = mass(**{name: cupy.array(values) for name, values in arrays.items()})
    assert isinstance(result, cupy.ndarray)
    assert_close(result.get(), expected)
    assert isinstance(mass(**arrays), np.ndarray)
    assert_close(mass(**arrays), expected)


def test_any_strides(cupy, mass):
    vec, jac = np.random.default_rng(0).random((2, 18, 4))
    wide = cupy.array(np.zeros((9, 8)))
    mass(cupy.array(vec)[::-2], jac=cupy.array(jac.T.copy()).T[9:], out=wide[:, 1::2])
    assert_close(wide.get()[:, 1::2], (vec[::-2] * jac[9:]) @ mass.matrix.T)
    assert not wide.get()[:, ::2].any()


def test_a_call_runs_in_the_current_stream_and_does_not_wait(cupy, mass, emulated):
    arrays, expected = random_call("mass", mass.matrix, 9, factor="none")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        vec, ready = cupy.array(0 * arrays["vec"]), cupy.array(arrays["vec"])
        mass(vec)
        vec[...] = ready
        result = mass(vec)
        assert not (emulated and stream.done)
        assert_close(result.get(), expected)


def test_even_a_first_call_can_be_captured_and_the_graph_outlives_the_operator(cupy, empty_cache):
    op = facemass.operator("grad", "cuda", order=1, steps=IN_SCRATCH)
    arrays, expected = random_call("grad", op.matrix, 9)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = {name: cupy.array(0 * values) for name, values in arrays.items()}
        out = cupy.array(0 * expected)
        stream.synchronize()
        stream.begin_capture()
        op(**given, out=out)
        graph = stream.end_capture()
        del op
        gc.collect()
        for name, values in arrays.items():
            given[name][...] = cupy.array(values)
        assert not out.get().any()
        graph.launch()
        assert_close(out.get(), expected)


def test_the_copies_that_a_graph_uses_do_not_go_back_to_the_pool(cupy, mass, monkeypatch):
    made, empty = [], cupy.empty
    monkeypatch.setattr(cupy, "empty", lambda *x: made.append(empty(*x)) or made[-1])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        vec, out = cupy.array(np.ones((18, 4)))[::2], cupy.array(np.zeros((9, 4)))
        stream.synchronize()
        stream.begin_capture()
        mass(vec, out=out)
        stream.end_capture()
    copy = weakref.ref(made.pop())
    gc.collect()
    assert copy() is not None


def test_streams_and_graphs_do_not_share_scratch(cupy):
    op = facemass.operator("grad", "cuda", order=1, steps=IN_SCRATCH)
    arrays, expected = random_call("grad", op.matrix, 9)
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            given = {name: cupy.array(values) for name, values in arrays.items()}
            out = cupy.array(0 * expected)
            op(**given, out=out)
            assert_close(op(**given, out=out).get(), expected)
            stream.begin_capture()
            op(**given, out=out)
            stream.end_capture()
    assert len(op._latest.launch._scratch) == 4


def test_a_library_whose_stream_is_unknown_is_waited_for(cupy, mass):
    arrays, expected = random_call("mass", mass.matrix, 9)

    class Standard(Foreign):
        def __array_namespace__(self):
            def empty(shape, dtype, device):
                return Standard(cupy.empty(shape, dtype))

            return SimpleNamespace(empty=empty, float64=np.float64)

    with cupy.cuda.Stream(non_blocking=True):
        vec, jac = cupy.array(np.zeros((18, 4)))[::2], cupy.array(arrays["jac"])
        vec[...] = cupy.array(arrays["vec"])
        out = Foreign(cupy.array(0 * expected))
        assert mass(Foreign(vec, is_versioned=False), jac=jac, out=out) is out
        assert_close(out.array.get(), expected)
        assert_close(mass(Standard(vec), jac=jac).array.get(), expected)


def test_bad_calls_raise_before_anything_is_written(cupy, mass):
    vec, out = cupy.array(np.ones((5, 4))), cupy.array(np.ones((5, 4)))
    for message, arguments in [
        ("out is read-only or immutable", {"out": Foreign(out, is_versioned=False)}),
        ("jac is a .* on cuda:1; .* all on cuda:0", {"jac": Foreign(vec, card=1)}),
        ("jac is a numpy.ndarray on no CUDA device", {"jac": np.ones((5, 4))}),
        ("out is on a device, and vec is on the host", {"vec": np.ones((5, 4))}),
        ("vec is a builtins.list", {"vec": [1.0]}),
        ("vec has the type float32", {"vec": cupy.array(np.ones((5, 4), "f"))}),
        ("out overlaps vec", {"vec": out[::-1]}),
        ("cannot make a .*Foreign; pass the outputs", {"vec": Foreign(vec), "out": None}),
        ("allocator is PyOpenCL's", {"allocator": print, "out": None}),
        ("wait_for is PyOpenCL's", {"wait_for": [3]}),
    ]:
        with pytest.raises(FacemassError, match=message):
            mass(**{"vec": vec, "out": out} | arguments)
    assert (out.get() == 1).all()
    with pytest.raises(FacemassError, match='pass "cuda:0" as the queue'):
        facemass.operator("mass", order=1)(vec)
    with pytest.raises(FacemassError, match='pass "cuda:0" as the queue'):
        facemass.einsum(None, "ij,ej->ei", mass.matrix, vec)
    with pytest.raises(FacemassError, match="no device 'cuda:99'; available: cuda:0"):
        facemass.operator("mass", "cuda:99", order=1)


def test_einsum(cupy):
    random = np.random.default_rng(0)
    a, b, u = random.random((3, 2)), random.random((2, 2)), random.random((7, 2, 2))
    result = facemass.einsum("cuda", "ai,bj,eij->eab", a, b, cupy.array(u.T.astype("f")).T)
    assert_close(result.get(), np.einsum("ai,bj,eij->eab", a, b, u.astype("f")))
    nothing = facemass.einsum("cuda", "ej,ji->ei", cupy.array(np.ones((5, 0))), np.ones((0, 3)))
    assert nothing.get().tolist() == [[0] * 3] * 5


def test_exchange(cupy, tmp_path):
    mesh = facemass.read_mesh(gmsh_file(tmp_path / "box.msh", MIXED_2D), 2)
    expected = with_ghosts(mesh, lambda block: block.nodes)
    arrays = [cupy.array(values) for values in expected]
    for block, array in zip(mesh.blocks, arrays, strict=True):
        array[:, block.elements :] = np.nan
    mesh.exchange(*arrays)
    for array, values in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(array.get(), values)


def test_names_and_arithmetic_are_the_users(tmp_path, queue):
    """Each name means something to C++. Fused, the last difference would be a rounding error."""
    names = ("new", "this", "threadIdx", "NAN")
    instructions = """
        <> template = max(new[iel, i], this[iel, i]) + threadIdx[iel, i] / NAN[iel, i]
        result[iel, i] = template
        rest[iel, i] = threadIdx[iel, i] * NAN[iel, i] - this[iel, i]
    """
    arrays = dict.fromkeys([*names, "result"], "nelements ndofs")
    path = write_kernel(
        tmp_path, "i < ndofs", instructions, arrays | {"rest": "nelements ndofs: output"}
    )
    new, index, divisor = np.random.default_rng(0).uniform(1, 2, (3, 50, 4)).astype("f")
    new[0], this = np.nan, index * divisor
    data = dict(zip(names, (new, this, index, divisor), strict=True))
    results = run(path, queue, data, np.float32, steps=SIMPLE)
    np.testing.assert_array_equal(results["result"], np.maximum(new, this) + index / divisor)
    assert not results["rest"].any()


def test_over_48_kib_of_shared_memory_may_be_dynamic(cupy, queue):
    steps = [["stage", [96, 32]], ["tile_registers", [2, 4], {"vector": 2}]]
    problem, older = make_problem(load_kernel("mass"), 4), replace(queue.device, capability=(7, 5))
    code = build(problem, parse_steps(steps), queue, older).code
    assert 48 * 1024 < code.local_bytes <= code.dynamic_bytes < code.local_bytes + 32
    op = facemass.operator("mass", queue, order=4, steps=steps)
    check_operator(op, queue, "mass", 203, factor="none")


def test_commands(queue, tmp_path, monkeypatch):
    monkeypatch.setattr("facemass.benchmark.ceilings._ROUNDS", 8)

    def report(*arguments):
        assert main([*arguments, "--device", "cuda", "--json", str(tmp_path / "out.json")]) == 0
        return json.loads((tmp_path / "out.json").read_text())

    assert report("devices")["device"]["number"] == "cuda:0"
    case = ("--kernel", "mass", "--order", "1", "--precision", "FP64", "--elements", "999")
    assert "__launch_bounds__" in report("show", "--code", *case)["results"][0]["code"]
    (result,) = report("bench", *case)["results"]
    assert result["error"] < 1e-14 and result["seconds"] > 0
