"""A staged kernel divides and takes roots as NumPy does. On NVIDIA it has its own division."""

import numpy as np
import pytest
from kernel_files import run, write_kernel

NODAL = "nelements ndofs"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quotients_are_numpys(tmp_path, queue, dtype):
    arrays = {"a": NODAL, "d": NODAL, "q": f"{NODAL}: output"}
    path = write_kernel(tmp_path, "i < ndofs", "q[iel, i] = a[iel, i] / d[iel, i]", arrays)
    random, info, count = np.random.default_rng(0), np.finfo(dtype), 2**16
    ends = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1, 3, info.max, np.inf, np.nan]
    extreme = np.reshape(np.meshgrid(*[np.outer([1, -1], ends)] * 2), (2, -1))
    anything = np.frombuffer(random.bytes(2 * count * info.bits // 8), dtype).reshape(2, -1)
    whole = np.cumprod(random.integers(1, 4000, (2, count)), axis=0)[::-1]
    with np.errstate(all="ignore"):
        pairs = np.hstack([extreme, anything, whole, random.normal(size=(2, count))]).astype(dtype)
        a, d = pairs.reshape(2, -1, 4)
        expected = a / d
    steps = [["stage", [8, 32], {"rewrite": True}]]
    found = run(path, queue, {"a": a, "d": d}, dtype, steps=steps)["q"]

    is_extreme = np.minimum(abs(a), abs(expected)) < info.tiny / info.eps**2
    is_extreme |= abs(expected) > info.max / 256
    np.testing.assert_array_equal(found[~is_extreme], expected[~is_extreme])
    np.testing.assert_allclose(found, expected, 2 * info.eps, info.smallest_subnormal)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_square_roots_are_numpys(tmp_path, queue, dtype):
    arrays = {"a": NODAL, "root": f"{NODAL}: output"}
    path = write_kernel(tmp_path, "i < ndofs", "root[iel, i] = sqrt(a[iel, i])", arrays)
    random, info, count = np.random.default_rng(0), np.finfo(dtype), 2**17
    ends = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1, 3, 4, info.max, np.inf, np.nan]
    anything = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    squares = random.integers(1, 4000, count) ** 2
    with np.errstate(all="ignore"):
        a = np.hstack([np.outer([1, -1], ends).ravel(), anything, squares]).astype(dtype)
        expected = np.sqrt(a := a.reshape(-1, 4))
    steps = [["stage", [8, 32], {"rewrite": True}]]
    found = run(path, queue, {"a": a}, dtype, steps=steps)["root"]

    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
