"""Graphs shaped like grudge's become few launches, and give NumPy's results."""

import numpy as np
import pyopencl.array as cla
import pytest
from array_graphs import FACES, NODES, Mesh, check, einsum, gather, model
from helpers import H100, assert_close
from pyopencl.tools import ImmediateAllocator, MemoryPool

import facemass
from facemass.benchmark.workload import Workload
from facemass.planning import freezer
from facemass.planning.arrays import Call, evaluate
from facemass.planning.fused import write_fused
from facemass.planning.operations import (
    apply,
    argument,
    astype,
    contract,
    known,
    positions,
    take,
)
from facemass.planning.partition import partition
from facemass.planning.program import Compiled, Program
from facemass.planning.terms import Product
from facemass.planning.zeros import without_idle_zeros
from facemass.runtime.select import Selector


def test_a_right_hand_side_is_one_launch_for_the_boundary_and_one_for_the_rest(queue):
    program = check(queue, model(20))
    assert [launch.writes[0].shape for launch in program.launches] == [(10, 3), (20, NODES)]
    assert not any(launch.missed for launch in program.report.launches)
    assert "test: 2 launches" in str(program.report)


def test_a_gather_of_a_product_reads_it_from_memory():
    parts = partition(model(20, quadrature=True), H100)
    assert sorted(next(iter(part.stores)).shape[0] for part in parts) == [10, 20, 50]
    assert all(len(part.stores) == 2 and not part.missed for part in parts)


def test_a_step_of_several_stages_repeats_no_product():
    mesh, time = Mesh(20), argument("t", (), float, by_value=True)
    u = residual = argument("u", (20, NODES), float)
    for a in (0.2, 0.3, 0.4):
        residual = apply("add", apply("multiply", residual, a), *mesh.rhs([u], time))
        u = apply("add", u, residual)
    products = [
        sum(isinstance(term, Product) for term in part.work) for part in partition([u], H100)
    ]
    assert products == [0, 4] * 3


def test_chains_of_gathers_collapse_and_factors_stay_per_element():
    kernel = write_fused(partition(model(20), H100)[-1])
    # Only the neighbour's node numbers need an entry for each node of each element.
    per_node = [t for t in kernel.tables.values() if t.shape[-2] == 20 and t.shape[-1] > FACES]
    assert [(table.shape, table.dtype) for table in per_node] == [((20, 9), np.int8)]


def test_kernels_do_not_depend_on_the_size_of_the_mesh():
    small, large = ([write_fused(p).problem for p in partition(model(n), H100)] for n in (20, 90))
    assert small == large


def test_numpy_agrees_with_the_graph():
    u, matrix = np.random.default_rng(0).random((2, 700, 5))
    x, rows = argument("u", u.shape, float), np.arange(700)[::-1]
    outputs = [
        einsum("ij,ej->ei", known(matrix[:3]), gather(x, rows, np.arange(5), rows > 9)),
        einsum("ej,ej->", x, x),
        contract("minimum", [x], ["ej"], "j"),
    ]
    expected = [np.where(rows[:, None] > 9, u[rows], 0) @ matrix[:3].T, (u * u).sum(), u.min(0)]
    for got, wanted in zip(evaluate(outputs, {"u": u}), expected, strict=True):
        assert_close(got, wanted)


def test_conditions_and_reductions_within_an_element_are_fused(queue):
    u = argument("u", (9, 12), float)
    positive, largest = apply("greater", u, 0), contract("maximum", [u], ["ej"], "e")
    shifted = apply("add", u, take(largest, positions(9, 1)))
    outputs = [apply("where", positive, shifted, astype(positive, float)), largest]
    (launch,) = check(queue, outputs).report.launches
    assert not launch.missed


def test_other_types_and_computed_indices_take_the_generic_schedule(queue):
    u, count = argument("u", (70, 3), float), argument("count", (70,), np.int32)
    wave = apply("exp", apply("multiply", u, 2j))
    picked = take(u, apply("floor_divide", count, 2), 1)
    outputs = [wave, picked, apply("less", u, astype(u, np.float32))]
    report = str(check(queue, outputs, count=np.arange(70, dtype=np.int32)).report)
    assert "complex128" in report and "computed at each call" in report and "bool" in report


def test_a_reduction_over_elements_goes_by_parts(queue):
    u = argument("u", (300, 4), np.complex128)
    program = check(queue, [einsum("ej,ej->", u, u)])
    assert [launch.writes[0].shape for launch in program.launches] == [(300,), (5,), ()]


def test_a_kernel_that_cannot_be_verified_gives_way_to_the_generic_schedule(queue):
    u = argument("u", (9, 3), float)
    (launch,) = check(queue, [apply("sqrt", apply("add", u, -9.0))]).report.launches
    assert "not finite" in launch.missed


def test_what_needs_no_work_needs_no_launch(queue):
    u, none = argument("u", (4, 3), float), argument("none", (0, 3), float)
    absent = gather(none, np.zeros(4, int), np.arange(3), np.zeros(4, bool))
    constant = apply("cos", known(np.arange(5.0)))
    outputs = [apply("add", u, apply("negative", absent)), constant, apply("sin", none)]
    assert not check(queue, outputs).launches


def test_each_result_has_a_buffer_of_its_own(queue):
    u, given = (
        argument("u", (4, 3), np.int32),
        cla.to_device(queue.native, np.ones((4, 3), np.int32)),
    )
    twice = apply("add", u, u)
    program = Program("test", [known(np.arange(5)), u, twice, twice], queue)
    results = [given, *program({"u": given}), *program({"u": given})]
    assert len({result.base_data.int_ptr for result in results}) == 9
    assert [result.get().sum() for result in results[5:]] == [10, 12, 24, 24]


def test_a_zero_that_a_sum_starts_from_stays_only_where_its_sign_can_be_seen():
    u, matrix = argument("u", (4, 3), float), known(np.tri(3))
    product, normalized = einsum("ij,ej->ei", matrix, u), apply("add", u, 0)
    idle = [einsum("ij,ej->ei", matrix, normalized), apply("add", product, 0)]
    seen = [normalized, einsum("ij,ej->ei", matrix, apply("divide", 1, normalized))]
    assert without_idle_zeros(idle) == [product, product]
    assert all(without_idle_zeros([array]) == [array] for array in seen)
    assert without_idle_zeros([apply("add", normalized, 0)]) == [normalized]
    shifted = [apply("divide", 1, apply("add", x, 2)) for x in (normalized, u)]
    assert without_idle_zeros(shifted[:1]) == shifted[1:]


def test_a_trace_loses_its_zero_only_where_the_volume_divides_by_it_too():
    u = argument("u", (4, 3), float)
    trace = gather(u, np.array([2, 0]), np.arange(3))
    volume, angle = apply("divide", 1, u), apply("arctan2", u, -1)
    face, bare = (
        einsum("ij,ej->ei", known(np.tri(3)), apply("divide", 1, x))
        for x in (apply("add", 0, trace), trace)
    )
    assert without_idle_zeros([volume, face]) == [volume, bare]
    assert without_idle_zeros([angle, face]) == [angle, face]


@pytest.mark.parametrize("dtype", [float, bool])
def test_a_chain_of_3000_operations(queue, dtype):
    chain = u = argument("u", (9, 3), float)
    holds = chain = apply("greater", u, 0) if dtype is bool else u
    for _ in range(1500):
        if dtype is bool:
            chain = apply("logical_or", apply("logical_not", chain), holds)
        else:
            chain = apply("add", apply("multiply", chain, 0.5), u)
    assert len(check(queue, [chain]).launches) < 50


def test_temporaries_go_back_to_the_pool_after_their_last_reader(queue):
    pool, in_use = MemoryPool(ImmediateAllocator(queue.native)), []

    def doubled(array):
        in_use.append(pool.active_blocks)
        return {"result": array + array}

    array = argument("u", (64,), float)
    for _ in range(6):
        array = Call(array.shape, array.dtype, (array,), doubled, "result")
    ones = cla.to_device(queue.native, np.ones(64), allocator=pool)
    (result,) = Program("test", [array], queue, pool)({"u": ones})
    assert (result.get() == 64).all() and max(in_use) == 2


def test_a_graph_that_is_frozen_again_and_again_moves_to_the_device(queue, monkeypatch):
    monkeypatch.setattr(freezer, "_ENTRIES_PER_BUILD", 2**18)
    freeze, u = freezer.Freezer(queue), np.arange(12.0).reshape(4, 3)
    scaled = apply("multiply", argument("u", u.shape, float), argument("dt", (), float, True))
    for dt in np.linspace(1, 2, 20):
        (result,) = freeze((scaled,), {"u": cla.to_device(queue.native, u), "dt": dt})
        assert_close(result.get(), dt * u)
        assert dt > 1 or not freeze.programs
    assert len(freeze.programs) == 1


def test_a_launch_is_tuned_on_its_own_gathers_and_masks(queue):
    launch = check(queue, model(20)).launches[-1]
    workload = Workload(launch.case(), queue)
    kinds = {x.name: x.kind for x in launch.problem.inputs if x.is_integer}
    assert set(kinds.values()) == {"index", "mask"} and workload.counts == launch.counts
    for name in kinds:
        timed, own = (queue.download(x[name]).ravel() for x in (workload.arrays, launch.tables))
        np.testing.assert_array_equal(timed, own)
    _, executable = Selector(queue, launch.preferences).select(launch.problem, 20)
    assert workload.error_of(executable) < 1e-14


def test_tuning_needs_a_function_that_has_been_called():
    function = Compiled()
    function.programs = []
    with pytest.raises(facemass.FacemassError, match="call a compiled function once"):
        facemass.tune(function)
