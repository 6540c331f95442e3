"""What a user of facemass 0.1.0 wrote. Usage: program.py PART FOLDER, where it may write."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools

import facemass

HERE = Path(__file__).resolve().parent
RECIPES, KERNEL = HERE / "recipes", HERE / "damped_filter.hjson"

warnings.simplefilter("error", facemass.RecipeWarning)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
random = np.random.default_rng(0).random


def same(got, expected):
    got = got.get() if isinstance(got, cla.Array) else got
    tolerance = 1e-5 if got.dtype == np.float32 else 1e-12
    assert got.shape == expected.shape
    assert abs(got - expected).max() <= tolerance * abs(expected).max()


def refuses(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def operators(folder):
    vec, jac, inv_jac = random((4, 37, 6)), random((4, 37, 6)), random((37, 1))
    op = facemass.operator("face_mass", queue, order=2)
    expected = np.einsum("ifj,fej,fej->ei", op.matrix, jac, vec)
    same(op(vec, jac=jac), expected)
    same(op(vec=vec, jac=jac, out=np.empty((37, 10))), expected)
    on_device, out = cla.to_device(queue, vec), cla.empty(queue, (37, 10), np.float64)
    given = {"jac": cla.to_device(queue, jac), "wait_for": [cl.enqueue_marker(queue)]}
    assert op(on_device, out=out, **given) is out
    same(out, expected)
    same(op(on_device, allocator=pool, **given), expected)

    lift = facemass.operator(
        kernel="lift", queue=None, order=2, dim=3, dtype=np.float32, layout="F"
    )
    arrays = [a.swapaxes(-1, -2).astype(np.float32, order="C") for a in (vec, inv_jac)]
    same(lift(arrays[0], inv_jac=arrays[1]).T, inv_jac * np.einsum("ifj,fej->ei", lift.matrix, vec))

    u, metric = random((2, 37, 6)), random((2, 2, 37, 6))
    for name, subscripts, factors, data in [
        ("elwise_linear", "ij,nej->nei", {}, u),
        ("mass", "ij,ej,ej->ei", {"jac": u[1]}, u[0]),
        ("inverse_mass", "ij,ei,ej->ei", {"inv_jac": u[1]}, u[0]),
        ("diff", "rij,ej->rei", {}, u[0]),
        ("grad", "rij,xrei,ej->xei", {"metric": metric}, u[0]),
        ("div", "rij,xrei,xej->ei", {"metric": metric}, u),
        ("weak_grad", "rij,xrej,ej->xei", {"metric": metric}, u[0]),
        ("weak_div", "rij,xrej,xej->ei", {"metric": metric}, u),
    ]:
        op = facemass.operator(name, queue, order=2, dim=2)
        same(op(data, **factors), np.einsum(subscripts, op.matrix, *factors.values(), data))

    sources, present, matrix = np.arange(20)[::-1], np.arange(20) % 3 > 0, random((4, 6))
    indices = {"from_element_indices": sources, "from_el_present": present}
    resample = facemass.operator("resample_by_mat", queue, matrix=matrix, **indices)
    same(resample(u[0]), present[:, None] * u[0][sources] @ matrix.T)
    lists, which = np.array([[0, 2], [5, 1]]), np.arange(20) % 2
    pick = facemass.operator(
        "resample_by_picking", queue, dof_pick_lists=lists, dof_pick_list_indices=which, **indices
    )
    same(pick(u[0]), present[:, None] * u[0][sources[:, None], lists[which]])

    own = facemass.operator(KERNEL, queue, order=2, dim=2, source=sources, active=present)
    old, weight = random((20, 6)), random((20, 1))
    filtered = np.sqrt(1 + u[0][sources] ** 2) @ own.matrix.T
    same(own(u[0], old=old, weight=weight), old + present[:, None] * weight * filtered)

    same(facemass.einsum(queue, "ij,ej->ei", matrix, u[0]), u[0] @ matrix.T)
    same(facemass.einsum(queue, "fej->e", on_device, allocator=pool), vec.sum(axis=(0, 2)))
    refuses(facemass.FacemassError, op, vec)
    refuses(facemass.RecipeError, facemass.operator, "mass", queue, order=1, steps=[["unknown"]])
    assert issubclass(facemass.RecipeError, facemass.FacemassError) and facemass.__version__


def recipes(folder):
    import loopy as lp

    vec, jac = random((4, 37, 6)), random((4, 37, 1))
    op = facemass.operator("face_mass", queue, order=2, recipes=[RECIPES], recipe_set="Workstation")
    choice = op.explain(vec, jac=jac)
    assert choice.steps == [["stage", [16, 32]], ["bake_matrix"]]
    assert choice.source == f"{RECIPES / 'face_mass.hjson'}:22" and "Workstation" in choice.reason
    assert all(isinstance(text, str) for text in (*choice.rejected, *choice.notes))
    again = facemass.operator("face_mass", queue, matrix=op.matrix, steps=choice.steps)
    same(again(vec, jac=jac), np.einsum("ifj,fej->ei", op.matrix, jac * vec))

    matrix, u = random((5, 6)), vec[0]
    program = lp.make_kernel(
        "{[e, i, k]: 0 <= e < n and 0 <= i < rows and 0 <= k < columns}",
        "out[e, i] = sum(k, mat[i, k] * u[e, k])",
        lang_version=(2018, 2),
    )
    steps = [["stage", [16, 32]], ["tile_registers", [2, 2]]]
    program = facemass.apply_recipe(program, steps, matrix=matrix, queue=queue)
    arguments = program.default_entrypoint.args
    known = {arg.name: tag.value for arg in arguments for tag in arg.tags if hasattr(tag, "value")}
    same(program.executor(context)(queue, u=u, **known)[1][0], u @ matrix.T)

    op = facemass.operator("elwise_linear", queue, matrix=matrix)
    tuned = facemass.tune(op, elements=1001, budget=2, output=folder)
    assert 0 < tuned.seconds <= tuned.seconds_before and tuned.roofline_fraction > 0
    assert tuned.path.is_relative_to(folder) and op.explain(u).steps == tuned.steps


def commands(folder):
    def run(*arguments, keys):
        path = folder / "report.json"
        command = [sys.executable, "-m", "facemass", *map(str, arguments), "--json", path]
        assert subprocess.run(command).returncode == 0
        report = json.loads(path.read_text())
        device = "name vendor type platform driver compute_units local_memory architecture"
        assert set(device.split()) <= report["device"].keys() and report["results"]
        for result in report["results"]:
            assert {"kernel", "precision", "order", "shape", *keys.split()} <= result.keys()
        return report

    case = ["--precision", "FP64", "--layout", "C", "--factor", "node", "--elements", "1e3"]
    common = "layout factor elements "
    keys = common + "seconds gb_per_s roofline_fraction error recipe peers"
    report = run("bench", "--kernel", "mass", "--order", "1-2", "--peers", *case, keys=keys)
    assert [result["shape"] for result in report["results"]] == ["4x4", "10x10"]
    assert report["device"]["copy_gb_per_s"] > 0 and "gflop_per_s" in report["device"]

    keys = common + "steps source reason rejected notes code"
    flags = ["--kernel", KERNEL, "--order", 2, "--dim", 2, "--fields", 2, "--device", 0, "--code"]
    assert "__kernel" in run("show", *flags, *case, keys=keys)["results"][0]["code"]

    keys = "status message source recipe_set"
    report = run("validate", RECIPES, "--strict", "--timeout", 300, keys=keys)
    assert [result["status"] for result in report["results"]] == ["ok"] * 6
    assert report["warnings"] == []

    keys = common + "seconds_before seconds roofline_fraction strategy trials recipe"
    flags = ["--kernel", "mass", "--shape", "5x7", "--budget", 2, "--output", folder]
    assert Path(run("tune", *flags, *case, keys=keys)["results"][0]["recipe"]).exists()

    assert run("devices", "--recipes", folder, keys="recipe_set device")["devices"]
    flags = ["--recipes", RECIPES, "--recipe-set", "Workstation", "--order", 2, "--layout", "F"]
    assert run("show", *flags, keys="steps")["results"][0]["steps"][0] == ["bake_matrix"]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
