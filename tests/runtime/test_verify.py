"""Verification can fail. A step that damages the program stands in for a miscompiled one."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from helpers import SIMPLE, TITAN_V, check_operator, recipe_text, write
from kernel_files import run, write_kernel

import facemass
from facemass.errors import WrongResult
from facemass.recipe.writer import inline

DAMAGED = [*SIMPLE, ["prioritize_loops", ["idof"]]]
COUNT, INNER, OUTER, NODE = p.variables("nelements iel_inner iel_outer idof")


def slightly_wrong(statement):
    return [statement.copy(expression=statement.expression * (1 + 1e-11))]


def skips_the_last_tile(statement):
    whole = p.LogicalOr((p.Comparison(32 * OUTER + 32, "<=", COUNT), p.Comparison(COUNT, "==", 1)))
    return [statement.copy(predicates=frozenset([whole]))]


def writes_to(element):
    def damage(statement):
        stray = lp.Assignment(
            p.Variable("result")[element, NODE],
            0.0,
            id="stray",
            within_inames=statement.within_inames,
        )
        return [statement, stray]

    return damage


@pytest.fixture
def damaged_by(monkeypatch, empty_cache):
    def install(damage):
        def step(program, **_):
            kernel = program.default_entrypoint
            kernel = kernel.copy(
                instructions=damage(*kernel.instructions), silenced_warnings=["write_race*"]
            )
            unchecked = {
                "enforce_array_accesses_within_bounds": "no_check",
                "enforce_variable_access_ordered": "no_check",
            }
            return lp.set_options(program.with_kernel(kernel), **unchecked)

        monkeypatch.setattr(lp, "prioritize_loops", step)

    return install


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (slightly_wrong, "differ from NumPy's"),
        (skips_the_last_tile, "never written"),
        (writes_to(COUNT + INNER), "writes outside the result"),
        (writes_to(-1 - INNER), "writes outside the result"),
    ],
)
def test_a_faulty_kernel_never_runs_on_the_callers_data(queue, damaged_by, damage, message):
    damaged_by(damage)
    op, out = facemass.operator("face_mass", queue, order=2, steps=DAMAGED), np.zeros((5, 10))
    with pytest.raises(WrongResult, match=message):
        op(np.ones((4, 5, 6)), out=out)
    assert not out.any()


def test_a_legal_recipe_that_computes_garbage_is_caught(queue):
    doubled = [
        *SIMPLE,
        [
            "buffer_array",
            ["result", "idof"],
            {"store_expression": "base + buffer", "default_tag": "for"},
        ],
    ]
    with pytest.raises(WrongResult, match="wrong result"):
        facemass.operator("face_mass", queue, order=2, steps=doubled)(np.ones((4, 5, 6)))


def test_a_wrong_recipe_that_facemass_picked_gives_way(queue, damaged_by, tmp_path):
    damaged_by(slightly_wrong)
    write(tmp_path / "mine/devices.hjson", f'"{queue.device.name}": {TITAN_V}')
    write(
        tmp_path / "mine/mass.hjson",
        recipe_text(f"2: [{{steps: {inline(DAMAGED)}}}, {{steps: null}}]"),
    )
    op = facemass.operator("mass", queue, order=2, recipes=tmp_path / "mine")
    with pytest.warns(facemass.RecipeWarning, match="mass.hjson:4: entry FP64 2: wrong result"):
        check_operator(op, queue, "mass", 50)


@pytest.mark.parametrize(
    ("value", "dtype", "steps", "expected"),
    [
        # Hard data has NaNs in columns that the reference skips, and that plain loops visit.
        ("sum(j, m[i, j] * (i + u[iel, j]))", np.float64, SIMPLE,
         lambda m, u, s: m.sum(1) * np.arange(6) + u @ m.T),
        # Its eighth power overflows, in a row of zeros too.
        ("sum(j, m[i, j] * (u[iel, j]**4 * u[iel, j]**4))", np.float32, SIMPLE,
         lambda m, u, s: u**8 @ m.T),
        # It has infinite factors, which move into the one product that is left.
        ("s[iel] * sum(j, m[i, j] * u[iel, j]) + sum(j, m[i, j] * abs(u[iel, j]))", np.float64,
         [["stage", [4, 32], {"rewrite": True}]], lambda m, u, s: (s[:, None] + 1) * u @ m.T),
    ],
    ids=["nan", "overflow", "infinity"],
)  # fmt: skip
def test_hard_data_rejects_no_right_kernel(queue, tmp_path, value, dtype, steps, expected):
    nodal, random = "nelements ndofs", np.random.default_rng(0)
    arrays = {"m": "ndofs ndofs: matrix", "u": nodal, "v": f"{nodal}: output"}
    arrays |= {"s": "nelements"} if "s[" in value else {}
    path = write_kernel(tmp_path, "i, j < ndofs", f"v[iel, i] = {value}", arrays)
    data = {"m": np.zeros((6, 6)), "u": random.random((5, 6)), "s": random.random(5)}
    data["m"][:3, :2] = [[1, 2], [3, -1], [2, 5]]
    given = {name: data[name] for name in data.keys() & arrays}
    assert np.allclose(run(path, queue, given, dtype, steps=steps)["v"], expected(**data), 0, 1e-5)
