"""Reads, replays, builds and verifies every alternative of recipe files, each in a worker."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path

import pyopencl as cl

from facemass.device import all_devices, describe, numbered_queue
from facemass.errors import BrokenDriver, FacemassError, RecipeError, WrongResult
from facemass.kernel.cases import make_problem, order_of
from facemass.kernel.definition import Kernel
from facemass.kernel.files import shipped_kernels
from facemass.kernel.problem import FACTORS, LAYOUTS, Problem
from facemass.recipe.entry import Alternative, Entry
from facemass.recipe.library import is_device_file, kernel_names, recipe_paths
from facemass.recipe.reader import read_recipes
from facemass.recipe.sets import read_sets
from facemass.runtime.build import build, build_afresh
from facemass.transform.step import Step
from facemass.workers import Worker, Workers, usable_cores

_OCLGRIND_LOG = "OCLGRIND_LOG"


@dataclass(frozen=True)
class Check:
    """One alternative, and the problems on which it must work."""

    kernel: Kernel
    entry: Entry
    alternative: Alternative
    problems: tuple[Problem, ...]
    dim: int  # of the simplex whose orders name the sizes

    @property
    def order(self) -> int | None:
        return order_of(self.kernel, self.problems[0].shape, self.dim) if self.problems else None


@dataclass(frozen=True)
class Verdict:
    ok: bool
    message: str
    source: str
    check: Check | None = None  # None where the whole file failed


@dataclass(frozen=True)
class Survey:
    checks: list[Check]
    unreadable: list[Verdict]
    warnings: list[str]


def survey(places: Sequence[Path], kernels: Sequence[Kernel] = (), dim: int = 3) -> Survey:
    """What the files hold. With `kernels`, files for other shipped kernels are left out."""
    found = Survey([], [], [])
    for place in places:
        if not place.exists():
            raise FacemassError(f"no recipe file or folder {place}")
        device_files = filter(
            is_device_file, [place] if place.is_file() else sorted(place.iterdir())
        )
        for path in [*device_files, *recipe_paths(place)]:
            try:
                if is_device_file(path):
                    read_sets(path)
                    continue
                file = read_recipes(path)
                if kernel := _kernel_of(path, kernels):
                    found.warnings.extend(file.warnings)
                    found.checks.extend(
                        Check(
                            kernel,
                            entry,
                            alternative,
                            _problems(kernel, entry, alternative, dim),
                            dim,
                        )
                        for entry in file.entries
                        for alternative in entry.alternatives
                    )
            except FacemassError as error:
                found.unreadable.append(Verdict(False, str(error), str(path)))
    return found


def run_checks(
    checks: Sequence[Check], device_number: int, seconds: float, races: bool = False
) -> Iterator[Verdict]:
    """The verdicts as they come. With `races` the device is Oclgrind's simulator."""
    with Workers(usable_cores(), _oclgrind_environment() if races else {}) as workers:
        arguments = (None if races else device_number, seconds)
        futures = [workers.submit(_judge, check, *arguments) for check in checks]
        for future in as_completed(futures):
            yield future.result()


def _kernel_of(path: Path, wanted: Sequence[Kernel]) -> Kernel | None:
    known = {kernel.name.lower(): kernel for kernel in (*shipped_kernels().values(), *wanted)}
    for name in sorted(kernel_names(path)):
        if name in known:
            return known[name] if not wanted or known[name] in wanted else None
    if len(wanted) == 1:
        return wanted[0]
    raise RecipeError(
        f"{path}: neither its name nor its folder's is a kernel's; pass --kernel, or rename it "
        f"after one of {', '.join(known)}"
    )


def _problems(
    kernel: Kernel, entry: Entry, alternative: Alternative, dim: int
) -> tuple[Problem, ...]:
    rows, columns = entry.key.shape(kernel)
    size, dim = _likely_element(kernel, rows, columns, dim)
    conditions = alternative.conditions
    return tuple(
        make_problem(
            kernel,
            size,
            entry.precision,
            layout,
            dim=dim,
            factor=(conditions.factor or FACTORS)[-1],
            fields=None if conditions.fields == 1 else conditions.fields,
            sparse=conditions.sparse,
        )
        for layout in ([conditions.layout] if conditions.layout else LAYOUTS)
    )


def _likely_element(
    kernel: Kernel, rows: int, columns: int | None, preferred_dim: int
) -> tuple[int | tuple[int, int], int]:
    """The order and dimension of the simplex that has this size, or else the shape."""
    for dim in (preferred_dim, 3, 2, 1):
        if order := order_of(kernel, (rows, columns), dim):
            return order, dim
    return (rows, columns or rows), 3


def _judge(worker: Worker, check: Check, device_number: int | None, seconds: float) -> Verdict:
    alternative = check.alternative
    try:
        if alternative.fault:
            raise alternative.fault
        if alternative.steps is None:
            return Verdict(True, "it stands for the default", alternative.source, check)
        notes: dict[str, None] = {}
        for problem in check.problems:
            found = worker.call(seconds, _build, problem, alternative.steps, device_number)
            notes |= dict.fromkeys(found)
    except BrokenDriver:
        raise
    except RecipeError as error:
        return Verdict(False, str(alternative.blame(error)), alternative.source, check)
    except FacemassError as error:
        return Verdict(False, f"{alternative.source}: {error}", alternative.source, check)
    return Verdict(True, "; ".join(notes), alternative.source, check)


def _build(problem: Problem, steps: tuple[Step, ...], device_number: int | None) -> tuple[str, ...]:
    if device_number is not None:
        return build(problem, steps, numbered_queue(device_number)).code.notes
    return _build_under_oclgrind(problem, steps)


def _build_under_oclgrind(problem: Problem, steps: tuple[Step, ...]) -> tuple[str, ...]:
    (device,) = (d for d in all_devices() if describe(d).platform == "Oclgrind")
    with tempfile.TemporaryDirectory() as folder:
        # Oclgrind reports to the log that is named when a context is made.
        log = Path(folder, "log")
        os.environ[_OCLGRIND_LOG] = str(log)
        context = cl.Context([device])
        try:
            notes = build_afresh(problem, steps, cl.CommandQueue(context)).code.notes
        finally:
            if log.exists() and (report := log.read_text().strip()):
                finding = re.sub(
                    r" at (\w+) memory address \w+", r" in \1 memory", report.splitlines()[0]
                )
                raise WrongResult(f"Oclgrind reports: {finding}")
    return notes


def _oclgrind_environment() -> dict[str, str]:
    program = shutil.which("oclgrind")
    prefix = Path(program).resolve().parent.parent if program else None
    driver = next(prefix.glob("lib*/**/liboclgrind-rt-icd.*"), None) if prefix else None
    if driver is None:
        raise FacemassError("--races needs Oclgrind (apt-get install oclgrind)")
    return {
        "OCL_ICD_VENDORS": str(driver),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_ERRORS": "1",
        "OCLGRIND_NUM_THREADS": "1",
        "OCLGRIND_LOCAL_MEM_SIZE": str(2**20),
        "OCLGRIND_GLOBAL_MEM_SIZE": str(2**30),
    }
