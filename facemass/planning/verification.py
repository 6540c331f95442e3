"""Checks a generic kernel against NumPy on the graph that it was written from."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from facemass.errors import WrongResult
from facemass.graph.dag import in_order
from facemass.planning.arrays import Array, evaluate_from

Sample = dict[Array, np.ndarray]

_JITTER = 1e-2
_TOLERANCE = 2**10  # roundings of the largest result
_ROUNDING_TRIALS, _ROUNDING_MARGIN = 4, 128


def verify(
    stores: Sequence[Array],
    given: Mapping[Array, np.ndarray],
    run: Callable[[Sample], Sequence[np.ndarray]],
) -> None:
    """`given` is what a call would have the kernel read, so it is in the formulas' domain."""
    random = np.random.default_rng(0)
    sample = {x: v if x.is_number else _jittered(v, random) for x, v in given.items()}
    graph = in_order(stores, lambda array: () if array in sample else array.operands)
    eps = max((float(np.finfo(x.dtype).eps) for x in graph if x.dtype.kind in "fc"), default=0)

    def rounded(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "fc":
            return values
        return _scaled(values, 4 * float(np.finfo(values.dtype).eps), random)

    results = zip(stores, run(sample), evaluate_from(stores, sample), strict=True)
    for array, got, expected in results:
        finite, error = np.isfinite(expected), _distance(got, expected)
        largest = abs(expected[finite]).max(initial=0) if array.dtype.kind in "fc" else 0
        allowed = _TOLERANCE * eps * largest
        if (wrong := finite & ~(error <= allowed)).any():
            # Rounding moves a result far more where terms cancel.
            for _ in range(_ROUNDING_TRIALS):
                spread = _distance(evaluate_from([array], sample, rounded)[0], expected)
                wrong &= ~(error <= allowed + _ROUNDING_MARGIN * spread) & ~np.isnan(spread)
        # It may also tip a comparison, about once in 1 / eps entries.
        if wrong.sum() > _ROUNDING_MARGIN * eps * array.size:
            where = tuple(map(int, np.argwhere(wrong)[0]))
            raise WrongResult(
                f"a generic kernel is wrong: {wrong.sum()} of {array.size} values differ from "
                f"NumPy's; entry {list(where)} is {got[where]}, not {expected[where]}"
            )


def _jittered(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Without the ties of real data, which rounding decides, and never all zero."""
    if values.dtype.kind not in "fc":
        return values
    if not values.any():
        return _scaled(np.ones_like(values), 0.5, random)
    return _scaled(values, _JITTER, random)


def _scaled(values: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(values * random.uniform(1 - share, 1 + share, values.shape), values.dtype)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return abs(first - second) if first.dtype.kind in "fc" else 1.0 * (first != second)
