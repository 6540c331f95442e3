"""Checks a newly built kernel against NumPy before anyone relies on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from facemass.errors import DeviceFault, FacemassError, WrongResult, brief
from facemass.kernel.definition import ELEMENTS, Array
from facemass.kernel.footprint import footprint_of
from facemass.kernel.hard_data import hard_inputs
from facemass.kernel.problem import Problem
from facemass.kernel.reference import Written, evaluate
from facemass.kernel.rounding import Rounding
from facemass.kernel.samples import sampler_for
from facemass.runtime.launch import Executable
from facemass.runtime.queue import DeviceArray

# So few groups that, in a kernel that loops over tiles, each takes several and one takes fewer.
_GROUPS = 2
_MAX_GUARD = 2**20
# Rounding may reach a small result from a large one, but not from one so many times as large.
_SMALLEST_SCALE = 2**-10
_ROUNDING_TRIALS, _ROUNDING_MARGIN = 24, 4
_LAST_BITS = 4
_HARD_ELEMENTS, _HARD_NODES = (9, 193), 2**12  # the least and the most, and in all
# What an output holds before the launch. Unlike a NaN of its own making, no kernel computes it.
_POISON = {
    4: np.uint32(0x7FC0_BEEF).view(np.float32),
    8: np.uint64(0x7FF8 << 48 | 0xBEEF).view(float),
}


def prepare(problem: Problem, tile: int, mixes_nodes: bool) -> None:
    """Works out NumPy's results, which `verify` then finds ready."""
    for sample in _samples(problem, tile, mixes_nodes):
        _ = sample.expected
    _hard_sample(problem, mixes_nodes)


def verify(problem: Problem, executable: Executable, mixes_nodes: bool = False) -> None:
    """`mixes_nodes` is as for `Rounding`."""
    samples = _samples(problem, executable.code.tile, mixes_nodes)
    for sample in samples:
        for array, result in _run_guarded(sample, executable).items():
            _compare(sample, array, result, tolerance(problem) * samples[0].scale(array))

    # Here each entry is held to its own rounding, however large the others are.
    if hard := _hard_sample(problem, mixes_nodes):
        for array, result in _run_guarded(hard, executable).items():
            _compare(hard, array, result, np.zeros(()))


@dataclass(frozen=True)
class StoredCheck:
    """A sample, with all that it takes to judge a kernel's results where NumPy is not at hand."""

    counts: Mapping[str, int]
    inputs: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray]
    allowed: Mapping[str, np.ndarray]  # the error of each entry; negative where any is


def stored_check(
    problem: Problem, elements: int, mixes_nodes: bool, fixed: Mapping[str, np.ndarray]
) -> StoredCheck:
    """`fixed` replaces some of the random inputs."""
    drawn = _sample(problem, elements, mixes_nodes)
    sample = _Sample(problem, drawn.counts, {**drawn.inputs, **fixed}, mixes_nodes)
    expected, allowed = {}, {}
    for array in problem.kernel.written:
        name, written = array.name, sample.expected[array.name]
        spread = np.max([sample.spread(n)[name] for n in range(_ROUNDING_TRIALS)], axis=0)
        bound = tolerance(problem) * sample.scale(array) + _ROUNDING_MARGIN * spread
        counts = written.mask & (written.doubts == 0) & np.isfinite(written.values + bound)
        expected[name] = np.where(counts, written.values, 0)
        allowed[name] = np.where(counts, bound, -1)
    return StoredCheck(sample.counts, sample.inputs, expected, allowed)


def tolerance(problem: Problem) -> float:
    """The rounding error allowed, as a share of the size of the results."""
    return float(np.finfo(problem.dtype).eps * (32 + 4 * np.sqrt(problem.shape[1])))


@dataclass(eq=False)
class _Sample:
    problem: Problem
    counts: Mapping[str, int]
    inputs: Mapping[str, np.ndarray]
    mixes_nodes: bool
    _trials: list[dict[str, np.ndarray]] = field(default_factory=list)

    @cached_property
    def expected(self) -> dict[str, Written]:
        return evaluate(self.problem, self.inputs, self.counts, dtype=self.problem.dtype)

    def spread(self, trial: int) -> dict[str, np.ndarray]:
        """How far one imitation of rounding moves each result: far, where terms cancel."""
        if trial == len(self._trials):
            dtype, spreads = self.problem.dtype, {}
            rounding = Rounding(dtype, trial, trial % 2 == 1, self.mixes_nodes)
            moved = evaluate(self.problem, self.inputs, self.counts, dtype=dtype, rounding=rounding)
            for name, expected in self.expected.items():
                distance = _distance(moved[name].values, expected.values)
                spreads[name] = np.where(moved[name].doubts, np.inf, distance)
            self._trials.append(spreads)
        return self._trials[trial]

    def scale(self, array: Array) -> np.ndarray:
        """For each entry of an element, its largest size in any."""
        values = self.expected[array.name].values
        axes = tuple(n for n, size in enumerate(self.problem.axes_of(array)) if size in self.counts)
        largest = np.where(np.isfinite(values), abs(values), 0).max(axes, keepdims=True)
        return np.maximum(largest, _SMALLEST_SCALE * largest.max())

    def before(self, array: Array) -> np.ndarray:
        """What the launch finds in an array."""
        if array.kind != "output":
            return self.inputs[array.name]
        dtype = self.problem.dtype
        return np.full(self.problem.shape_of(array, self.counts), _POISON[dtype.itemsize], dtype)


def _samples(problem: Problem, tile: int, mixes_nodes: bool) -> list[_Sample]:
    """The largest comes first: its results set the scale of errors, which one element's cannot."""
    least = min(32, _HARD_NODES // problem.shape[0])
    sizes = sorted({1, tile + 1, max(6 * tile + tile // 2, least) | 1}, reverse=True)
    return [_sample(problem, elements, mixes_nodes) for elements in sizes]


@lru_cache(maxsize=6)
def _sample(problem: Problem, elements: int, mixes_nodes: bool) -> _Sample:
    counts = footprint_of(problem).sample_counts(problem, elements)
    return _Sample(problem, counts, sampler_for(problem).inputs(counts, elements), mixes_nodes)


@lru_cache(maxsize=2)
def _hard_sample(problem: Problem, mixes_nodes: bool) -> _Sample | None:
    """None if such data would take an index out of its array."""
    elements = int(np.clip(_HARD_NODES // problem.shape[0], *_HARD_ELEMENTS))
    usual = _sample(problem, elements, mixes_nodes)
    sample = _Sample(problem, usual.counts, hard_inputs(problem, usual.inputs), mixes_nodes)
    try:
        _ = sample.expected
    except FacemassError:
        return None
    return sample


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """0 between NaNs and between equal infinities, and infinite between those and all else."""
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.nan_to_num(abs(first.astype(float) - second), nan=np.inf, posinf=np.inf)
    return np.where((first == second) | np.isnan(first) & np.isnan(second), 0, distance)


def _compare(sample: _Sample, array: Array, result: np.ndarray, allowed: np.ndarray) -> None:
    expected, elements = sample.expected[array.name], sample.counts[ELEMENTS]
    bits = f"u{result.itemsize}"
    untouched = result.view(bits) == sample.before(array).view(bits)
    if not untouched[~expected.mask].all():
        raise WrongResult(f"it changes entries of {array.name} that no statement writes")

    error = _distance(result, expected.values)
    size = np.where(np.isfinite(expected.values), abs(expected.values), 0)
    allowed = np.maximum(allowed, _LAST_BITS * np.spacing(size / 2))
    wrong = expected.mask & (expected.doubts == 0) & (error > allowed)
    for trial in range(_ROUNDING_TRIALS):
        if wrong.any():
            wrong &= (error - allowed) / _ROUNDING_MARGIN > sample.spread(trial)[array.name]
    never_written = expected.mask & untouched & (array.kind == "output")
    if (wrong := wrong | never_written).any():
        where = tuple(map(int, np.argwhere(wrong)[0]))
        got = "never written" if never_written[where] else f"{result[where]:.9g}"
        raise WrongResult(
            f"wrong result at {elements} elements: {wrong.sum()} of {wrong.size} values differ "
            f"from NumPy's; {array.name}{list(where)} is {got}, not {expected.values[where]:.9g}"
        )


def _run_guarded(sample: _Sample, executable: Executable) -> dict[Array, np.ndarray]:
    """Runs on arrays that lie between bands of NaN. Returns those that the kernel writes."""
    problem, counts, queue = sample.problem, sample.counts, executable.queue
    per_element = max(written.mask.size for written in sample.expected.values()) // counts[ELEMENTS]
    guard = min((executable.code.tile + 64) * per_element, _MAX_GUARD) | 1
    guard *= max(1, executable.code.alignment // problem.dtype.itemsize)

    def between_guards(array: Array) -> DeviceArray:
        stored = problem.reorder(array, sample.before(array)).ravel()
        fill = 0 if array.is_integer else -np.nan
        return queue.upload(np.pad(stored, guard, constant_values=fill))

    try:
        padded = {a.name: between_guards(a) for a in problem.passed_arrays if a.shape}
        launch = executable.prepare(list(padded), counts, _GROUPS * executable.code.parts)
        launch(queue, [array[guard:-guard] for array in padded.values()], sample.inputs)
        after = {array: queue.download(padded[array.name]) for array in problem.kernel.written}
    except queue.Error as error:
        raise DeviceFault(f"this device cannot run it: {brief(error)}") from None

    results = {}
    for array, values in after.items():
        bands = np.concatenate([values[:guard], values[-guard:]])
        if bands.tobytes() != np.full_like(bands, -np.nan).tobytes():
            raise WrongResult(f"it writes outside the {array.name} at {counts[ELEMENTS]} elements")
        stored = values[guard:-guard].reshape(problem.stored_shape(array, counts))
        results[array] = problem.reorder(array, stored)
    return results
