"""The lazy context gives the stock eager context's results, in few launches."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import needs_mpi
from pyopencl.tools import ImmediateAllocator, MemoryPool
from random_formulas import MATRICES, assert_as_numpy, data, formulas

import facemass
from facemass.graph.forms import graph_of
from facemass.graph.nodes import products_in
from facemass.planning import freezer
from facemass.runtime.devices import find_device, queue_on
from facemass.runtime.select import Selector

pytest.importorskip("grudge", reason="needs grudge, which is installed by hand")

import loopy as lp
import pymbolic.primitives as p
import pytato as pt
from arraycontext import flatten, make_loopy_program
from constantdict import constantdict
from grudge import op
from grudge.array_context import PyOpenCLArrayContext
from grudge.discretization import make_discretization_collection
from grudge.dof_desc import DISCR_TAG_BASE, DISCR_TAG_QUAD
from grudge.models.advection import StrongAdvectionOperator, VariableCoefficientAdvectionOperator
from grudge.models.em import MaxwellOperator
from grudge.models.euler import ConservedEulerField, EulerOperator, InviscidWallBC
from grudge.models.wave import WeakWaveOperator
from grudge.shortcuts import rk4_step
from meshmode.discretization.poly_element import (
    InterpolatoryEdgeClusteredGroupFactory,
    QuadratureGroupFactory,
)
from meshmode.mesh import BTAG_ALL, BTAG_NONE, TensorProductElementGroup
from meshmode.mesh.generation import generate_regular_rect_mesh, generate_warped_rect_mesh
from meshmode.mesh.processing import partition_mesh, split_mesh_groups
from pytato.reductions import SumReductionOperation
from pytools import obj_array

from facemass.grudge.traversal import nodes_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def box(dim, cubes=3, **options):
    return generate_regular_rect_mesh(
        a=(0,) * dim, b=(1,) * dim, nelements_per_axis=(cubes,) * dim, **options
    )


MESHES = {
    "triangles": lambda: box(2),
    "tetrahedra": lambda: box(3, 2),
    "curved triangles": lambda: generate_warped_rect_mesh(2, order=2, nelements_side=4),
    "curved tetrahedra": lambda: generate_warped_rect_mesh(3, order=2, nelements_side=2),
    "quadrilaterals": lambda: box(2, group_cls=TensorProductElementGroup),
    "hexahedra": lambda: box(3, group_cls=TensorProductElementGroup),
    "periodic": lambda: box(2, periodic=(True, True)),
    "two groups": lambda: split_mesh_groups(box(2, 4), (np.arange(32) < 14).astype(int)),
}


def discretize(actx, mesh):
    groups = {
        DISCR_TAG_BASE: InterpolatoryEdgeClusteredGroupFactory(2),
        DISCR_TAG_QUAD: QuadratureGroupFactory(4),
    }
    return make_discretization_collection(actx, mesh, discr_tag_to_group_factory=groups)


def smooth(actx, dcoll, count):
    x = actx.thaw(dcoll.nodes())
    return obj_array.new_1d([0.2 * actx.np.sin(n + 3 * x[0] + 2 * x[-1]) for n in range(count)])


def wave(actx, dcoll, walls=BTAG_ALL):
    def source(actx, dcoll, t):
        return actx.np.cos(3 * t + actx.thaw(dcoll.nodes())[0])

    model = WeakWaveOperator(dcoll, 1.5, source_f=source, dirichlet_tag=walls, comm_tag="wave")
    return model.operator, smooth(actx, dcoll, dcoll.dim + 1)


def wave_without_walls(actx, dcoll):
    return wave(actx, dcoll, BTAG_NONE)


def euler(actx, dcoll, tag=None):
    mass, energy, *momentum = smooth(actx, dcoll, dcoll.dim + 2)
    state = ConservedEulerField(1 + mass, 2 + energy, obj_array.new_1d(momentum))
    model = EulerOperator(dcoll, {BTAG_ALL: InviscidWallBC()}, quadrature_tag=tag)
    return lambda t, q: model.operator(actx, t, q), state


def euler_with_quadrature(actx, dcoll):
    return euler(actx, dcoll, DISCR_TAG_QUAD)


def maxwell(actx, dcoll):
    model = MaxwellOperator(dcoll, 1.0, 2.0, flux_type=0.5, dimensions=dcoll.dim)
    return model.operator, smooth(actx, dcoll, 6)


def advection(actx, dcoll):
    u, *velocity = smooth(actx, dcoll, dcoll.dim + 1)
    model = VariableCoefficientAdvectionOperator(
        dcoll, obj_array.new_1d(velocity), lambda t: 0, "upwind", DISCR_TAG_QUAD
    )
    return model.operator, u


def upwind_advection(actx, dcoll):
    velocity = np.array([0.3, -0.5, 0.7])[: dcoll.dim]
    model = StrongAdvectionOperator(dcoll, velocity, lambda t: t, "upwind")
    return model.operator, smooth(actx, dcoll, 1)[0]


def complex_wave(actx, dcoll):
    rhs, state = wave(actx, dcoll)
    return rhs, state * (1 + 2j)


def make(context, queue, *before, **options):
    return context(*before, queue, allocator=MemoryPool(ImmediateAllocator(queue)), **options)


@pytest.fixture
def actx(cl_queue):
    return make(facemass.grudge.LazyArrayContext, cl_queue)


@pytest.fixture
def cheap_builds(monkeypatch):
    """What is frozen a dozen times moves to the device."""
    monkeypatch.setattr(freezer, "_ENTRIES_PER_BUILD", 2**18)


def rates(actx, model, mesh):
    rhs, state = model(actx, discretize(actx, mesh))
    compiled, state = actx.compile(rhs), actx.freeze_thaw(state)
    return np.array([actx.to_numpy(flatten(compiled(t, state), actx)) for t in (0.0, 0.7)])


@pytest.mark.parametrize(
    ("model", "mesh", "launches"),
    [
        (wave, "triangles", 2),
        (wave, "curved tetrahedra", 2),
        (wave, "quadrilaterals", 2),
        (wave, "hexahedra", 2),
        (wave_without_walls, "periodic", 1),
        (wave, "two groups", 6),
        (euler, "curved triangles", 2),
        (euler_with_quadrature, "triangles", 4),
        (maxwell, "tetrahedra", 2),
        (advection, "curved triangles", 4),
        (upwind_advection, "triangles", 2),
        (complex_wave, "triangles", None),
    ],
)
def test_models_match_the_stock_context(actx, model, mesh, launches):
    got = rates(actx, model, MESHES[mesh]())
    expected = rates(make(PyOpenCLArrayContext, actx.queue), model, MESHES[mesh]())
    assert abs(got - expected).max() < 1e-11 * abs(expected).max()
    (report,) = (report for report in actx.summary() if report.name != "freeze")
    if launches:
        assert len(report.launches) <= launches, report
        assert not any(launch.missed for launch in report.launches), report
    else:
        assert "not fused: its values are complex128" in str(actx.summary())


@pytest.mark.parametrize("context", ["ArrayContext", "LazyArrayContext"])
def test_hexahedra_take_small_products_along_their_axes(cl_queue, context, monkeypatch):
    actx = make(getattr(facemass.grudge, context), cl_queue)
    rhs, state = wave(actx, discretize(actx, MESHES["hexahedra"]()))
    problems, select = [], Selector.select
    monkeypatch.setattr(Selector, "select", lambda *x: problems.append(x[1]) or select(*x))
    actx.compile(rhs)(0.0, actx.freeze_thaw(state))
    graphs = [graph_of(problem) for problem in problems if problem.matrices]
    products = [product for graph in graphs for product in products_in(graph)]
    # Of the 27 nodes, 3 lie along an axis.
    assert {matrix.values.shape[1] for p in products for matrix in p.matrices} == {3}


EXPRESSIONS = {
    "slices": lambda np_, x, n: x[1::2, ::-1] * x[:-1:2] + x[3],
    "reshapes": lambda np_, x, n: (2 * x).reshape(-1).reshape(5, -1).T + 1,
    "joins": lambda np_, x, n: np_.stack([np_.concatenate([x, 2 * x[:7]])] * 2, axis=1),
    "choices": lambda np_, x, n: np_.where(np_.less(x, 0), np_.minimum(x, -0.5), abs(x) ** 1.5),
    "functions": lambda np_, x, n: np_.fabs(x) * np_.floor(3 * x) + np_.ceil(3 * x) * (x >= 0),
    "small": lambda np_, x, n: np_.log1p(1e-20 * x) / np_.expm1(1e-20 * x) * np_.isfinite(x),
    "single": lambda np_, x, n: np_.log1p(x * x) + np_.expm1(x.astype(np.float32) * 0) * n[:5],
    "programs": lambda np_, x, n: np_.fmax(x * x - x, x * x + x),
    "truth": lambda np_, x, n: np_.logical_and(np_.greater(x, 0), np_.less(x, 0.5)),
    "any": lambda np_, x, n: np_.any(np_.greater(x, 0.99)),
    "integers": lambda np_, x, n: (n * n - 7) // 3 % 5,
    "mixed": lambda np_, x, n: x.astype(np.float32) * 2 + x * n.reshape(-1, 1),
    "indices": lambda np_, x, n: x[n] + np_.arctan2(x, x + 2),
    "complex": lambda np_, x, n: abs(np_.conj(np_.exp(1j * x)) ** 2 + x) + (x / (1j + x)).imag,
    "norm": lambda np_, x, n: np_.sqrt(np_.sum(x * x)) * x,
    "extrema": lambda np_, x, n: np_.max(x) - np_.min(x, axis=0) + np_.max(n),
    "gram": lambda np_, x, n: x.T @ x,
    "not": lambda np_, x, n: np_.where(np_.logical_not(x > 0), x, 2) * np_.logical_not(n[:5]),
    "count": lambda np_, x, n: np_.sum(x > 0) + np_.sum(n.astype(np.int8)) + np_.any(x),
    "cuts": lambda np_, x, n: np_.sqrt(-abs(x).astype(complex)) + np_.arctan2(0 * x + 0, -1),
    "scalar": lambda np_, x, n: np_.sum(x[:, 0]),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions_match_numpy(actx, name):
    random, expression = np.random.default_rng(0), EXPRESSIONS[name]
    given = random.uniform(-1, 1, (300, 5)), random.integers(-300, 300, 300)
    expected, arrays = expression(np, *given), [actx.from_numpy(array) for array in given]
    compiled = actx.compile(lambda *arrays: expression(actx.np, *arrays))
    for result in (compiled(*arrays), expression(actx.np, *arrays)):
        got = actx.to_numpy(result)
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_formulas_are_numpys_wherever_they_are_computed(actx, dtype):
    def applied(number, x):
        return actx.einsum("ij,ej->ei", actx.from_numpy(MATRICES[number].astype(x.dtype)), x)

    def all_of(texts, **arrays):
        names = {"np": actx.np, "applied": applied}
        return obj_array.new_1d([eval(text, names, arrays) for text in texts])

    arrays = data(dtype)
    given = {name: actx.from_numpy(values) for name, values in arrays.items()}
    for count, prepared in ((100, lambda function: function), (8, actx.compile)):
        texts = formulas(2, count, fusible=False) + formulas(2, count, fusible=True)
        results = actx.to_numpy(prepared(partial(all_of, texts))(**given))
        for text, got in zip(texts, results, strict=True):
            assert_as_numpy(text, arrays, got)


def test_reductions_start_at_their_bounds_and_may_be_part_of_a_formula(actx):
    x, entry = np.arange(60.0).reshape(6, 10), p.Variable("x")[p.Variable("_0"), p.Variable("_r0")]
    total = pt.scalar_expr.Reduce(entry, SumReductionOperation(), constantdict(_r0=(2, 5)))
    for formula, factor in ((total, 1), (3 * total, 3)):
        array = pt.array.make_index_lambda(formula, {"x": actx.from_numpy(x)}, (6,), x.dtype)
        assert (actx.to_numpy(array) == factor * x[:, 2:5].sum(axis=1)).all()


@pytest.mark.parametrize("mesh", ["curved triangles", "hexahedra"])
def test_flux_differencing_is_one_launch_that_stores_no_pairs(actx, mesh):
    dcoll = discretize(actx, MESHES[mesh]())
    (group,), (u,) = dcoll.discr_from_dd("vol").groups, 1 + smooth(actx, dcoll, 1)[0]
    diff = actx.thaw(op._reference_derivative_matrices(actx, group, group))
    x = actx.np.stack([coordinate[0] for coordinate in actx.thaw(dcoll.nodes())])

    def volume(np_, einsum, diff, x, u):
        own, other = u[:, :, None], u.reshape(u.shape[0], 1, -1)
        flux = (own - other) / np_.log(2 * own / other) * (x[..., None] + x[:, :, None])
        return einsum("rij,reij->ei", diff, flux) + np_.sum(2 * diff[0] * flux[0], axis=2)

    compiled = actx.compile(partial(volume, actx.np, actx.einsum, diff, x))
    expected = volume(np, np.einsum, *map(actx.to_numpy, (diff, x, u)))
    np.testing.assert_allclose(actx.to_numpy(compiled(u)), expected, rtol=0, atol=1e-12)
    (launch,) = compiled.programs[0].launches
    assert launch.report.bytes == (2 + dcoll.dim) * expected.nbytes
    zeros = [np.mean(matrix == 0) for matrix in launch.problem.matrices.values()]
    assert min(zeros) > (0.85 if mesh == "hexahedra" else 0)


def test_loopy_programs_and_sparse_matrices_run_in_parallel(actx):
    program = make_loopy_program(
        "{[e, i]: 0 <= e < n and 0 <= i < 3}",
        "twice[e, i] = 2 * x[e, i]\nshifted[e, i] = x[e, i] + shift",
        [lp.GlobalArg("x", float, "n, 3"), lp.ValueArg("shift", float), ...],
        name="both",
    )
    entries, columns, starts = map(actx.from_numpy, map(np.array, ([2.0, 3], [1, 0], [0, 0, 2])))
    sparse = pt.make_csr_matrix((2, 9), entries, columns, starts)

    def function(x):
        results = actx.call_loopy(program, x=x + 1, shift=0.5)
        return sparse @ actx.outline(lambda a, b: a * b)(results["twice"], results["shifted"])

    x = np.arange(27.0).reshape(9, 3)
    y = 2 * (x + 1) * (x + 1.5)
    got = actx.to_numpy(actx.compile(function)(actx.from_numpy(x)))
    np.testing.assert_allclose(got, [[0, 0, 0], 2 * y[1] + 3 * y[0]])
    summary = str(actx.summary())
    assert summary.count("the loopy program both") == 1 and "no loop" not in summary


def test_a_time_loop_freezes_with_one_program(actx, cheap_builds):
    x = actx.from_numpy(np.ones((9, 3)))
    steps = np.linspace(0.1, 0.2, 40)
    for dt in steps:
        x = actx.freeze_thaw(x + dt * x)
    np.testing.assert_allclose(actx.to_numpy(x), np.prod(1 + steps))
    assert [len(report.launches) for report in actx.summary()] == [1]


def test_compiled_functions_take_expressions_and_call_each_other(actx):
    rhs, y = actx.compile(lambda t, y: t * y), np.arange(27.0).reshape(9, 3)
    step = actx.compile(lambda y, t: rk4_step(y, t, 0.1, rhs))
    for got in (rk4_step(actx.from_numpy(y), 0.5, 0.1, rhs), step(actx.from_numpy(y), 0.5)):
        np.testing.assert_allclose(actx.to_numpy(got), rk4_step(y, 0.5, 0.1, np.multiply))
    assert [len(report.launches) for report in actx.summary()] == [1, 1]


def test_a_compiled_function_cannot_download_its_arguments(actx):
    normalized = actx.compile(lambda x: x / actx.to_numpy(actx.np.sum(x)))
    with pytest.raises(facemass.FacemassError, match="depends on its arguments"):
        normalized(actx.from_numpy(np.ones(3)))


def test_long_chains_work_up_to_a_limit(actx):
    x, limit = actx.from_numpy(np.ones(3)), sys.getrecursionlimit()
    compiled = actx.compile(lambda y: y * sum([y] * 3000))
    assert (actx.to_numpy(compiled(sum([x] * 3000))) == 3000**3).all()
    endless = sum([x] * 20_001)
    with pytest.raises(facemass.FacemassError, match="the limit is 20,000"):
        actx.freeze(endless)
    with pytest.raises(facemass.FacemassError, match="the limit is 20,000"):
        actx.compile(lambda y: y + endless)(x)
    assert sys.getrecursionlimit() == limit


def classical(rhs, u, residual):
    return rk4_step(u, 0.0, 0.1, lambda t, u: rhs(u)), residual


def low_storage(rhs, u, residual):
    residual = -0.4 * residual + 0.1 * rhs(u)
    return u + 0.3 * residual, residual


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("step", [classical, low_storage])
def test_a_time_loop_that_never_freezes_stays_the_same_size(actx, step, is_compiled):
    def rhs(u):
        return -0.5 * u

    on_host = np.arange(27.0).reshape(9, 3), np.zeros((9, 3))
    state, sizes = [*map(actx.from_numpy, on_host)], []
    prepared = actx.compile(rhs) if is_compiled else rhs
    for _ in range(30):
        state, on_host = step(prepared, *state), step(rhs, *on_host)
        if not is_compiled:
            actx.to_numpy(actx.np.max(state[0]))
        sizes.append((len(nodes_of(state)[0]), actx.allocator.active_blocks))
    assert sizes[10] == sizes[-1]
    np.testing.assert_allclose([*map(actx.to_numpy, state)], on_host)


@pytest.mark.parametrize("evaluator", ["compile", "freeze"])
def test_a_time_loop_holds_no_old_states(actx, evaluator, cheap_builds):
    halved = actx.compile(lambda x: x / 2)
    step = halved if evaluator == "compile" else lambda x: actx.freeze_thaw(x / 2)
    state = actx.from_numpy(obj_array.new_1d([np.ones((9, 3))]))
    for _ in range(40):
        state = step(state)
        assert actx.allocator.active_blocks == 1


def test_tuning_saves_recipes_that_the_function_then_uses(actx, tmp_path):
    matrix, x = actx.from_numpy(np.tri(4)), actx.from_numpy(np.ones((500, 4)))
    compiled = actx.compile(lambda x: actx.einsum("ij,ej->ei", matrix, x * x) + x)
    compiled(x)
    (tuned,) = facemass.tune(compiled, budget=8, output=tmp_path)
    np.testing.assert_allclose(actx.to_numpy(compiled(x))[-1], [2, 3, 4, 5])
    assert tuned.path.is_relative_to(tmp_path) and str(tuned.path) in str(actx.summary())


@needs_mpi
def test_two_ranks_give_one_ranks_result():
    flags = ["--oversubscribe", "--allow-run-as-root"]
    version = subprocess.run(["mpiexec", "--version"], capture_output=True, text=True).stdout
    command = ["mpiexec", *flags * ("open" in version.lower()), "-n", "2", sys.executable]
    subprocess.run([*command, "-m", "mpi4py", __file__], check=True, timeout=300)


def compare_with_one_rank():
    from mpi4py import MPI

    comm, queue, mesh = MPI.COMM_WORLD, queue_on(find_device()).native, box(2, 4)
    shares = dict(enumerate(np.array_split(np.arange(mesh.nelements), comm.size)))
    actx = make(facemass.grudge.MPILazyArrayContext, queue, comm, mpi_base_tag=15000).clone()
    # Lazy communication needs a tag, and grudge's Euler model passes none.
    op.interior_trace_pairs = partial(op.interior_trace_pairs, comm_tag="euler")
    for model in (wave, euler_with_quadrature):
        got = rates(actx, model, partition_mesh(mesh, shares)[comm.rank])
        whole = rates(make(PyOpenCLArrayContext, queue), model, mesh)
        expected = whole.reshape(2, -1, mesh.nelements, 6)[:, :, shares[comm.rank]].reshape(2, -1)
        assert abs(got - expected).max() < 1e-11 * abs(whole).max()
    for report in actx.summary():
        (exchange,) = (launch for launch in report.launches if launch.missed)
        assert "MPI" in exchange.missed and len(report.launches) <= 8, report

    # Two rounds, of which one is for a kernel that is refused, so that the program starts again.
    def twice_across(x):
        for tag in ("there", "back"):
            received = pt.make_distributed_recv(1 - comm.rank, tag, x.shape, x.dtype)
            x = pt.staple_distributed_send(2 * x, 1 - comm.rank, tag, stapled_to=received)
            x = actx.np.sqrt(x - 9) if tag == "back" else x + comm.rank
        return x

    compiled = actx.compile(twice_across)
    for start in (1, 5):
        got = actx.to_numpy(compiled(actx.from_numpy(np.full((9, 3), start + 0.25 * comm.rank))))
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(
                got, np.sqrt(4 * start + comm.rank + 2 * (1 - comm.rank) - 9)
            )
    assert "not finite" in str(actx.summary())

    unanswered = actx.compile(lambda x: x + pt.make_distributed_recv(0, "lost", x.shape, x.dtype))
    with pytest.raises(facemass.FacemassError, match="would never get rank 0's lost"):
        unanswered(actx.from_numpy(np.ones(3)))


if __name__ == "__main__":
    compare_with_one_rank()
