"""The example solvers converge, agree across ranks, and write files that read back."""

import os
import re
import runpy
from functools import partial
from math import log2
from types import SimpleNamespace

import meshio
import numpy as np
import pyopencl.array as cla
import pytest
from helpers import ROOT, finish, needs_mpi, start, write

import facemass

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch):
    """Loads an example by its path, as the standard library also has a `wave`."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def run(script, *options, ranks=None):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    return finish(start(EXAMPLES / script, *options, launcher=launcher))


@pytest.mark.parametrize(
    ("name", "shape", "order"),
    [
        ("wave", "tetrahedron", 1),
        ("wave", "tetrahedron", 2),
        ("wave", "tetrahedron", 3),
        ("wave", "hexahedron", 2),
        ("wave", "hexahedron", 3),
        ("euler", "tetrahedron", 2),
        ("euler", "tetrahedron", 3),
        ("euler", "hexahedron", 3),
    ],
)
def test_the_error_falls_at_about_order_p_plus_one(example, queue, name, shape, order):
    solver, time, errors = example(name), {"wave": 0.2, "euler": 0.1}[name], []
    for cubes in (4, 8):
        mesh = example("common").box_mesh(shape, order, cubes, periodic=name == "euler")
        q, _ = solver.solve(queue, mesh, time)
        errors.append(mesh.l2_norm(q - solver.exact(mesh.nodes, time)))
    assert log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.4)


def cavity_mode(points, t):
    """(E, H) of a standing wave between perfect conductors, in which all six fields take part."""
    frequency, amplitude = np.pi * np.sqrt(3), np.array([1, 2, -3])  # which has no divergence
    (sx, sy, sz), (cx, cy, cz) = np.sin(np.pi * points), np.cos(np.pi * points)
    modes = [cx * sy * sz, sx * cy * sz, sx * sy * cz, sx * cy * cz, cx * sy * cz, cx * cy * sz]
    electric = amplitude * np.cos(frequency * t)
    magnetic = np.cross(amplitude, np.ones(3)) / np.sqrt(3) * np.sin(frequency * t)
    return np.concatenate([electric, magnetic])[:, None, None] * modes


@pytest.mark.parametrize("shape", ["tetrahedron", "hexahedron"])
def test_the_maxwell_stage_converges_to_a_cavity_mode(example, queue, shape):
    common, errors = example("common"), []
    for cubes in (3, 6):
        mesh = common.box_mesh(shape, 2, cubes)
        neighbours = {"neighbour": mesh.neighbour, "neighbour_nodes": mesh.neighbour_nodes}
        kernel = EXAMPLES / "maxwell_stage.hjson"
        stage = facemass.operator(kernel, queue, element=shape, order=2, **neighbours)
        side = np.where(mesh.neighbour == np.arange(len(mesh.jacobian)), -1.0, 1.0)
        q = cavity_mode(mesh.nodes, 0)
        geometry = {"metric": mesh.metric, "normal": mesh.normal, "scale": mesh.scale}
        fixed = common.upload(queue, side=side, res=0 * q, **geometry)
        q = cla.to_device(queue, q)
        q, _ = common.integrate(partial(stage, **fixed), q, 0.2, mesh.time_step(1), quiet=True)
        errors.append(mesh.l2_norm(q - cavity_mode(mesh.nodes, 0.2)))
    assert log2(errors[0] / errors[1]) == pytest.approx(3, abs=0.4)


def test_the_solver_of_the_guide(tmp_path, monkeypatch):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL)
    kernel, solver = (next(b for b in blocks if b.startswith(x)) for x in ("# advection", "import"))
    write(tmp_path / "advection.hjson", kernel)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES), prepend=os.pathsep)
    printed = finish(start("-c", solver))
    assert 0 < float(re.search(r"error after one lap: (\S+)", printed)[1]) < 5e-3


def test_the_time_steps_are_of_order_four(example):
    """On y' = y^2, whose solution from y(0) = 1/2 reaches y(1) = 1."""
    errors = []
    for steps in (20, 40):
        y, res = 0.5, 0.0
        for a, b in example("common").RUNGE_KUTTA * steps:
            res = a * res + y**2 / steps
            y += b * res
        errors.append(y - 1)
    assert log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("order", [1, 4])
@pytest.mark.parametrize("shape", ["tetrahedron", "hexahedron"])
def test_the_cells_of_a_vtu_file_fill_the_cube_right_side_out(example, tmp_path, shape, order):
    common = example("common")
    mesh = common.box_mesh(shape, order, 2)
    common.write_vtu(tmp_path / "mesh.vtu", mesh)

    written = meshio.read(tmp_path / "mesh.vtu")
    (cells,) = written.cells
    # The vertices that VTK joins to the first, and the cell's share of the box that they span.
    ends, share = {"tetra": ([1, 2, 3], 1 / 6), "hexahedron": ([1, 3, 4], 1)}[cells.type]
    corners = written.points[cells.data]
    volumes = share * np.linalg.det(corners[:, ends] - corners[:, :1])
    assert volumes.min() > 0 and volumes.sum() == pytest.approx(1)


def test_the_wave_solver_reports_plots_and_writes(example, tmp_path):
    plot, output = tmp_path / "wave.png", tmp_path / "wave.vtu"
    options = ["--element", "hexahedron", "--order", 3, "--plot", plot, "--output", output]
    printed = run("wave.py", *options)
    assert "64 hexahedra of order 3" in printed and re.search(r"stage: [\d.]+ ms", printed)
    assert 0 < float(re.search(r"L2 error at t = 0.5: (\S+)", printed)[1]) < 1e-3
    assert plot.read_bytes().startswith(b"\x89PNG")

    written = meshio.read(output)
    fields = np.column_stack([written.point_data[name] for name in ("pressure", "velocity")])
    np.testing.assert_allclose(fields.T, example("wave").exact(written.points.T, 0.5), atol=5e-3)


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_several_ranks_give_the_result_of_one(example, queue, tmp_path, monkeypatch, ranks):
    crowded = ("MCA_rmaps_base_oversubscribe", "MCA_mpi_yield_when_idle")
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", *crowded):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    mesh = example("common").box_mesh("tetrahedron", 2, 3, periodic=True)
    alone, _ = example("euler").solve(queue, mesh, 0.1)

    options = ["--order", 2, "--cubes", 3, "--final-time", 0.1, "--output", tmp_path / "euler.vtu"]
    assert run("euler.py", *options, ranks=ranks).count("L2 error") == 1
    written = meshio.read(tmp_path / "euler.vtu").point_data
    fields = np.column_stack([written[name] for name in ("density", "momentum", "energy")])
    np.testing.assert_allclose(fields.T.reshape(alone.shape), alone, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("wave", "--order 0", "--order: must be positive"),
        ("wave", "--final-time nan", "--final-time: must be positive"),
        ("euler", "--cubes 2", "at least 3 cubes"),
        ("euler", "--final-time 2", "breaks into a shock"),
    ],
)
def test_bad_options_are_refused(example, monkeypatch, capsys, name, options, message):
    monkeypatch.setattr("sys.argv", [name, *options.split()])
    with pytest.raises(SystemExit):
        example(name).main()
    assert message in capsys.readouterr().err
