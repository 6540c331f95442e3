"""Steps in an order that cannot work are refused, and none is dropped without a word."""

import numpy as np
import pytest
from helpers import SIMPLE, check_operator

import facemass

STAGE, STREAM, BAKE = ["stage", [16, 32]], ["stream", [16, 8, 64]], ["bake_matrix"]
PRIVATE = ["stage_private", {"elements": 4}]


def run(queue, steps):
    facemass.operator("elwise_linear", queue, order=2, steps=steps)(np.ones((3, 10)))


@pytest.mark.parametrize("late", [["add_prefetch", ["vec"]], ["buffer_array", ["result", ""]]])
@pytest.mark.parametrize("staging", [STAGE, STREAM, BAKE, PRIVATE], ids=lambda step: step[0])
def test_data_cannot_be_moved_twice(queue, staging, late):
    with pytest.raises(facemass.RecipeError, match=f"step 2, {late[0]}: it cannot go with stage"):
        run(queue, [staging, late])


@pytest.mark.parametrize(
    ("steps", "loop"),
    [
        ([["tag_inames", ["iel:g.0"]], STAGE], "iel"),
        ([*SIMPLE, STAGE], "iel"),
        ([["tag_inames", ["j:unr"]], STREAM], "j"),
        ([["tag_inames", ["idof:l.0"]], BAKE], "idof"),
        ([["prioritize_loops", ["idof,iel"]], PRIVATE], "idof"),
    ],
)
def test_a_step_on_a_loop_that_is_then_replaced(queue, steps, loop):
    with pytest.raises(facemass.RecipeError, match=f"replaces the loop {loop}, so the earlier"):
        run(queue, steps)


def test_a_step_on_a_loop_that_stays(queue):
    steps = [["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}], BAKE]
    check_operator(facemass.operator("mass", queue, order=2, steps=steps), queue, "mass", 21)


def test_a_factor_per_element_may_be_prefetched_after_baking(queue):
    prefetch = ["add_prefetch", ["inv_jac", "iel_inner"], {"default_tag": "l.auto"}]
    op = facemass.operator("inverse_mass", queue, order=1, steps=[BAKE, *SIMPLE, prefetch])
    check_operator(op, queue, "inverse_mass", 77, factor="element")
