"""What is dear is stored once, and no launch outgrows the device or the compiler."""

from dataclasses import replace
from functools import partial, reduce
from unittest.mock import Mock

import numpy as np
import pytest
from array_graphs import FACES, NODES, Mesh, check, einsum
from helpers import H100

from facemass.kernel.source import MAX_STATEMENTS
from facemass.planning.arrays import Stack, evaluate
from facemass.planning.cuts import Cause
from facemass.planning.fused import write_fused
from facemass.planning.hoisting import with_gathers_last
from facemass.planning.operations import apply, argument, known, positions, take
from facemass.planning.program import planned

add, multiply, divide = (partial(apply, name) for name in ("add", "multiply", "divide"))


def fields(count, elements=20):
    return [argument(f"u{n}", (elements, NODES), float) for n in range(count)]


def temperature(q, steps):
    """By Newton's method, with two polynomials for each species. Each step divides once."""
    fits, t = np.random.default_rng(0).uniform(0.5, 1, (2, len(q), 2, 6)).tolist(), q[-1]

    def fit(both):
        low, high = (reduce(lambda p, c: add(multiply(p, t), c), cs[1:], cs[0]) for cs in both)
        return apply("where", apply("greater", t, 1.0), high, low)

    for _ in range(steps):
        energy, slope = (reduce(add, map(multiply, q, map(fit, x)), 0) for x in fits)
        t = add(t, divide(apply("subtract", q[-1], energy), slope))
    return t


def reacting(steps, species=7, elements=20):
    """The equation of state is solved in the volume, and on both sides of each face."""
    mesh, q = Mesh(elements), fields(species, elements)
    inner = [add(0, mesh.restrict(u, mesh.interior)) for u in q]
    sides = q, inner, [add(0, mesh.across(u)) for u in inner]
    fluxes = ([*map(partial(multiply, temperature(side, steps)), side)] for side in sides)
    by_face = known(np.arange(FACES * elements).reshape(FACES, -1, 1))
    return [
        add(
            einsum("rij,ej->ei", mesh.stiffness, volume),
            einsum(
                "ifj,fej->ei",
                mesh.face_mass,
                take(mesh.embed(add(*traces), mesh.interior), by_face, positions(3)),
            ),
        )
        for volume, *traces in zip(*fluxes, strict=True)
    ]


def plan(outputs, device=H100):
    return planned(outputs, device)[1]


def count(operation, parts):
    return sum(getattr(x, "operation", "") == operation for part in parts for x in part.work)


@pytest.mark.parametrize("steps", [1, 2, 3, 5, 10, 30])
def test_no_newton_step_is_done_twice(steps):
    parts = plan(reacting(steps))
    assert len(parts) <= 4 and count("divide", parts) == steps
    assert all(len(part.stores) == 1 for part in parts[:-1])
    assert max(len(part.work) for part in parts) <= MAX_STATEMENTS


def test_a_stored_temperature_gives_the_right_flux_and_says_why(queue):
    positive = {f"u{n}": np.random.default_rng(n).uniform(0.5, 1, (20, NODES)) for n in range(5)}
    report = check(queue, reacting(6, species=5), **positive).report
    assert [launch.stores for launch in report.launches] == [{Cause.REPEATED: 1}, {Cause.RESULT: 5}]
    assert f"stores 1: {Cause.REPEATED}" in str(report)
    assert not any(launch.missed or launch.rejected for launch in report.launches)


def test_many_species_are_a_loop_and_cost_no_more_code():
    def size(species):
        parts = plan(reacting(6, species))
        assert count("divide", parts) == 6
        return sum(len(write_fused(part).problem.kernel.instructions) for part in parts)

    assert size(40) < 2 * size(20) < size(8)


def test_loops_over_species_give_the_right_flux(queue):
    positive = {f"u{n}": np.random.default_rng(n).uniform(0.5, 1, (20, NODES)) for n in range(12)}
    report = check(queue, reacting(5, species=12), **positive).report
    assert report.launches[0].stores == {Cause.FIELDS: 1}
    assert not any(launch.missed or launch.rejected for launch in report.launches)


def test_species_are_written_out_where_no_fused_kernel_can_have_the_loop():
    def fields_of(outputs):
        return {term.fields for part in plan(outputs) for term in part.work}

    assert fields_of([temperature(fields(20), 4)]) == {0, 20}
    wide = [argument(f"u{n}", (20, 2000), float) for n in range(20)]
    assert fields_of([temperature(wide, 4)]) == {0}


def test_a_face_loads_one_value_for_all_boundaries(queue):
    mesh, (u,) = Mesh(20), fields(1)
    walls = np.split(mesh.boundary, [3, 6])
    terms = (
        mesh.embed(apply(name, mesh.restrict(u, faces)), faces)
        for name in ("sin", "cos")
        for faces in (*walls, mesh.interior)
    )
    outputs = [reduce(add, terms, 0)]
    *_, last = plan(outputs)
    assert sorted(array.shape for array in last.reads) == [(10, 3), (20, NODES)]
    check(queue, outputs)


def test_faces_load_the_flux_though_a_boundary_needs_the_gradients():
    mesh, q = Mesh(20), fields(4)
    state = [q[0], *(einsum("ij,ej->ei", mesh.inverse_mass, u) for u in q)]

    def flux(mass, *gradients):
        return reduce(add, (divide(x, mass) for x in gradients))

    inner = [add(0, mesh.restrict(x, mesh.interior)) for x in state]
    wall = reduce(multiply, (mesh.restrict(x, mesh.boundary) for x in state))
    faces = add(flux(*inner), flux(*(add(0, mesh.across(x)) for x in inner)))
    total = add(mesh.embed(faces, mesh.interior), mesh.embed(wall, mesh.boundary))
    parts = plan([einsum("ij,ej->ei", mesh.to_quadrature, total), flux(*state)])
    assert count("divide", parts) == count("divide", parts[:1]) == 4


def test_a_sum_is_computed_once_for_both_orders():
    u, v = fields(2)
    first, second, other = with_gathers_last([add(u, v), add(v, u), divide(v, u)])
    assert first is second and other is divide(v, u)


def test_what_is_cheap_is_computed_again():
    assert len(plan(reacting(0))) == 1


def test_work_is_moved_before_a_gather_only_if_it_is_shared():
    mesh, (u,) = Mesh(20), fields(1)
    inner, outer = mesh.restrict(u, mesh.interior), mesh.restrict(u, mesh.boundary)
    shared = [apply("exp", x) for x in (inner, mesh.across(inner), outer)]
    alone = [apply("sin", outer), add(inner, mesh.across(inner))]
    moved = with_gathers_last([*shared, *alone])
    assert moved[0].source is moved[2].source is apply("exp", u) and moved[3:] == alone
    given = {"u0": np.random.default_rng(0).random(u.shape)}
    for got, expected in zip(evaluate(moved, given), evaluate(shared, given), strict=False):
        assert (got == expected).all()


def test_launches_that_cannot_be_one_share_what_is_dear():
    q = fields(7)
    t = temperature(q, 4)
    results = [
        reduce(add, (apply("sin", multiply(t, n + k / 999)) for k in range(999))) for n in (2, 3)
    ]
    parts = plan(results)
    assert len(parts) > 1 and count("divide", parts) == 4


def test_arguments_are_as_many_as_the_device_passes():
    total = reduce(add, fields(200))
    assert len(plan([total], replace(H100, argument_bytes=4096))) == 1
    parts = plan([total], replace(H100, argument_bytes=1024))
    assert len(parts) == 4 and all(len(part.reads) + len(part.stores) <= 64 for part in parts)
    assert [*parts[0].causes.values()] == [Cause.LARGE]


def test_a_gpu_takes_as_many_fields_as_its_registers_hold():
    outputs = Mesh(20).rhs(fields(40), argument("t", (), float, by_value=True))
    gpu = replace(H100, argument_bytes=4096)
    assert [len(part.stores) for part in plan(outputs, gpu)] == [40, 32, 8]
    assert [len(part.stores) for part in plan(outputs, replace(gpu, type="cpu"))] == [40, 40]


def test_many_temporaries_are_one_allocation(queue):
    outputs = Mesh(20).rhs(fields(9), argument("t", (), float, by_value=True))
    (stack,) = check(queue, outputs).launches[0].writes
    assert isinstance(stack, Stack) and stack.shape == (9, 10, 3)
    small = replace(H100, largest_array=stack.nbytes - 1)
    assert {x.shape[0] for part in plan(outputs, small) for x in part.stacks.values()} == {8}


def test_cuts_are_found_once_for_a_structure_on_any_mesh(empty_cache, monkeypatch):
    def stores(steps, elements):
        return [len(part.stores) for part in plan(reacting(steps, elements=elements))]

    first = stores(2, 30)
    monkeypatch.setattr("facemass.planning.partition.find_cuts", Mock(side_effect=LookupError))
    assert stores(2, 900) == first
    with pytest.raises(LookupError):
        stores(3, 900)
