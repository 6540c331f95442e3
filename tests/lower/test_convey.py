import numpy as np
import pytest
from helpers import (
    H100,
    assert_close,
    assert_no_race,
    check_operator,
    needs_oclgrind,
    random_call,
    to_device,
)

import facemass
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps

FOLD, BAKE = ["fold_matrix"], ["bake_matrix", {"fold": True}]
TENSOR_CORES = ["use_tensor_cores", {"rows": 16, "slots": 16}]


def convey(elements, threads, movers, *multiplier, **options):
    return [["convey", [elements, threads, movers], options], *multiplier]


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "dtype", "steps", "call"),
    [
        ("grad", 5, "f4", convey(16, 64, 96, FOLD, wide=True, prefetch=1), {}),
        ("weak_div", 4, "f8", convey(32, 128, 64, FOLD, depth=3, wide=True), {"fields": 2}),
        ("weak_grad", 3, "f8", convey(16, 32, 64, FOLD, wide=True, prefetch=9), {"fields": 2}),
        ("div", 2, "f4", convey(32, 96, 32, BAKE, depth=1, wide=True), {"factor": "element"}),
        ("lift", 3, "f8", convey(16, 64, 64, TENSOR_CORES, depth=99, wide=True), {}),
        ("diff", 2, "f8", convey(7, 5, 3, groups_per_unit=2), {"factor": "none"}),
    ],
)
def test_conveying_changes_no_number(queue, layout, kernel, order, dtype, steps, call):
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, layout=layout, steps=steps)
    for elements in (1, 10_001 if queue.device.compute_units > 64 else 1001):
        check_operator(op, queue, kernel, elements, layout, **call)


@pytest.mark.parametrize(("kernel", "dtype"), [("grad", "f4"), ("weak_grad", "f8")])
def test_wide_movers_take_arrays_at_any_offset(queue, kernel, dtype):
    steps = convey(16, 32, 64, FOLD, wide=True)
    op = facemass.operator(kernel, queue, order=3, dtype=dtype, steps=steps)
    arrays, expected = random_call(kernel, op.matrix, 5003)
    given = {name: to_device(queue, values) for name, values in arrays.items()}
    for offset in (0, 1):
        out = to_device(queue, np.zeros(offset + expected.size, dtype))[offset:].reshape(
            expected.shape
        )
        assert_close(op(**given, out=out).get(), expected)


def test_components_with_results_of_their_own_take_turns_in_the_tiles():
    steps = parse_steps(convey(16, 32, 32))
    code = generate(make_problem(load_kernel("weak_grad"), 3, "FP64"), steps, H100)
    unpadded = 2 * 16 * (60 + 20) * np.dtype("f8").itemsize
    assert unpadded <= code.local_bytes < 1.1 * unpadded


@needs_oclgrind
def test_conveying_has_no_race(tmp_path):
    assert_no_race(tmp_path, "weak_grad", convey(16, 32, 32, FOLD, wide=True))
