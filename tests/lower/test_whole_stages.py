"""Any region may fold, and any graph may take any pipeline that is legal for it."""

import pytest
from helpers import H100, ROOT

from facemass.benchmark.workload import Workload
from facemass.errors import NotApplicable, RecipeError
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.build import build
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps

PERSISTENT = {"groups_per_unit": 1}
TEAMS, TWO_BUFFERS = PERSISTENT | {"teams": 2}, PERSISTENT | {"double_buffer": True}
CONVEY, FOLDED = ["convey", [8, 32, 32]], ["bake_matrix", {"fold": True}]


def stage(elements, threads, **options):
    return ["stage", [elements, threads], {"rewrite": True, **options}]


def cores(slots, *flags):
    return ["use_tensor_cores", {"rows": 8, "slots": slots} | dict.fromkeys(flags, True)]


def problem_of(scheme, order, precision="FP64", layout="C", **options):
    kernel = load_kernel(ROOT / f"examples/{scheme}_stage.hjson")
    return make_problem(kernel, order, precision, layout, **options)


# At even orders some nodes lie on an axis of the symmetry.
@pytest.mark.parametrize(
    ("scheme", "order", "precision", "layout", "steps"),
    [
        ("wave", 3, "FP64", "C", [stage(8, 32), cores(8, "fold")]),
        ("wave", 2, "FP32", "F", [stage(5, 64, **PERSISTENT), cores(16, "fold", "stack")]),
        ("wave", 2, "FP32", "C", [stage(16, 32, **TEAMS), cores(16, "local")]),
        ("wave", 3, "FP64", "F", [stage(7, 32, **PERSISTENT), FOLDED]),
        ("wave", 2, "FP64", "C", [stage(8, 64, **TWO_BUFFERS), cores(8, "fold")]),
        ("wave", 2, "FP64", "F", [CONVEY, FOLDED]),
        (
            "euler", 2, "FP64", "C",
            [stage(8, 64, traces=True, early=40, **TEAMS), cores(8, "fold", "stack", "local")],
        ),
        ("euler", 2, "FP32", "C", [stage(3, 32), FOLDED]),
        ("euler", 1, "FP64", "F", [stage(8, 64, **TWO_BUFFERS), ["bake_matrix"]]),
        ("euler", 2, "FP64", "C", [CONVEY, cores(8, "stack")]),
    ],
)  # fmt: skip
def test_a_stage_matches_numpy(queue, scheme, order, precision, layout, steps):
    problem = problem_of(scheme, order, precision, layout)
    executable = build(problem, parse_steps(steps), queue)
    error = Workload(Case(problem, 77), queue).error_of(executable)
    assert error < (1e-13 if precision == "FP64" else 1e-5)


@pytest.mark.parametrize(
    ("shape", "steps", "error", "cause"),
    [
        ("tetrahedron", [stage(8, 64, traces=True, **TWO_BUFFERS)], NotApplicable, "two buffers"),
        ("hexahedron", [CONVEY, FOLDED], NotApplicable, "step 1, convey: two buffers need"),
        ("hexahedron", [stage(8, 32), cores(8, "fold")], NotApplicable, "along one axis"),
        ("tetrahedron", [["relay", [16, 2]]], NotApplicable, "one matrix product"),
        ("tetrahedron", [["stream", [16, 16, 64]]], NotApplicable, "one matrix product"),
        ("tetrahedron", [["walk", [4, 64]]], NotApplicable, "one matrix product"),
        ("tetrahedron", [stage(8, 32, teams=2)], RecipeError, "teams need groups_per_unit"),
        ("tetrahedron", [stage(8, 40, **TEAMS)], RecipeError, "whole warps"),
        ("tetrahedron", [stage(8, 32, **TEAMS | TWO_BUFFERS)], RecipeError, "choose one"),
        ("tetrahedron", [stage(8, 64, early=8, **TWO_BUFFERS)], RecipeError, "leave out early"),
        ("tetrahedron", [stage(8, 32), cores(8, "compact")], RecipeError, "add local"),
    ],
)
def test_what_a_stage_cannot_take_is_named(shape, steps, error, cause):
    with pytest.raises(error, match=cause):
        generate(problem_of("euler", 2, dim=shape), parse_steps(steps), H100)
