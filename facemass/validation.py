"""Reads, replays, builds and verifies every alternative of recipe files, each in a worker."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from facemass.device import Device
from facemass.dialect import OPENCL
from facemass.errors import BrokenDriver, FacemassError, RecipeError, WrongResult
from facemass.kernel.cases import make_problem, order_of
from facemass.kernel.definition import Kernel
from facemass.kernel.files import shipped_kernels
from facemass.kernel.given import Matrices
from facemass.kernel.problem import FACTORS, LAYOUTS, Problem
from facemass.recipe.entry import Alternative, Entry, SizeKey
from facemass.recipe.library import is_device_file, kernel_names, recipe_paths
from facemass.recipe.reader import read_recipes
from facemass.recipe.sets import read_sets
from facemass.recipe.structure import Kinship
from facemass.runtime.build import build, build_afresh
from facemass.runtime.devices import devices_of, queue_on
from facemass.runtime.opencl.queue import new_queue
from facemass.schedule.step import Step
from facemass.workers import Worker, Workers, usable_cores

_OCLGRIND_LOG = "OCLGRIND_LOG"


@dataclass(frozen=True)
class Check:
    """One alternative, and the problems on which it must work."""

    kernel: Kernel
    entry: Entry
    alternative: Alternative
    problems: tuple[Problem, ...]

    @property
    def order(self) -> int | None:
        element = self.problems[0].element
        return element.order if element else None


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
    skipped: list[Path]  # made for a kernel file that was not named


def survey(
    places: Sequence[Path],
    kernels: Sequence[Kernel] = (),
    simplex: str = "tetrahedron",
    given: Matrices | None = None,
) -> Survey:
    """What the files hold. With `kernels`, only what those would use, by name or by structure."""
    found, kinships = Survey([], [], [], []), list(map(Kinship, kernels))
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
                users = _users_of(path, file.entries, kinships, path == place)
                if not (users or kernels):
                    found.skipped.append(path)
                for kinship, entries in users:
                    found.warnings.extend(w for w in file.warnings if w not in found.warnings)
                    found.checks.extend(
                        _check(kinship, entry, alternative, simplex, given)
                        for entry in entries
                        for alternative in entry.alternatives
                    )
            except FacemassError as error:
                found.unreadable.append(Verdict(False, str(error), str(path)))
    return found


def run_checks(
    checks: Sequence[Check], device: Device | None, seconds: float, races: bool = False
) -> Iterator[Verdict]:
    """The verdicts as they come. With `races` the device is Oclgrind's simulator."""
    with Workers(usable_cores(), _oclgrind_environment() if races else {}) as workers:
        arguments = (None if races else device, seconds)
        futures = [workers.submit(_judge, check, *arguments) for check in checks]
        for future in as_completed(futures):
            yield future.result()


def _users_of(
    path: Path, entries: Sequence[Entry], wanted: Sequence[Kinship], is_named: bool
) -> list[tuple[Kinship, list[Entry]]]:
    """The kernels to check a file on, with their entries. `is_named`: the caller gave its path."""
    names, shipped = kernel_names(path), shipped_kernels()
    known = wanted or [Kinship(shipped[name]) for name in sorted(names & shipped.keys())]
    if owners := [k for k in known if k.kernel.name.lower() in names]:
        return [(owner, owner.own(entries)) for owner in owners]
    borrowers = [(k, k.borrowed(entries)) for k in known or map(Kinship, shipped.values())]
    if any(borrowed for _, borrowed in borrowers):
        return [(kinship, borrowed) for kinship, borrowed in borrowers if borrowed]
    has_structure = any(a.structure for entry in entries for a in entry.alternatives)
    if (wanted and names & shipped.keys()) or (has_structure and not is_named):
        return []
    if len(wanted) == 1:
        return [(wanted[0], list(entries))]
    choices = dict.fromkeys([*shipped, *(k.kernel.name for k in wanted)])
    raise RecipeError(
        f"{path}: neither its name nor its folder's is a kernel's; pass --kernel, or rename it "
        f"after one of {', '.join(choices)}"
    )


def _check(
    kinship: Kinship, entry: Entry, alternative: Alternative, simplex: str, given: Matrices | None
) -> Check:
    kernel, conditions = kinship.kernel, alternative.conditions
    if alternative.steps and kinship.structure:
        steps = kinship.structure.translated(alternative.steps, alternative)
        alternative = replace(alternative, steps=steps)
    size, shape = _likely_element(kernel, entry.key, simplex)
    make = partial(
        make_problem,
        kernel,
        size,
        entry.precision,
        dim=shape,
        factor=(conditions.factor or FACTORS)[-1],
        fields=None if conditions.fields == 1 else conditions.fields,
        sparse=conditions.sparse,
    )
    layouts = [conditions.layout] if conditions.layout else LAYOUTS
    try:
        problems = tuple(make(layout, given=given) for layout in layouts)
    except FacemassError:  # The entry is for another size than that of the matrices.
        problems = tuple(map(make, layouts))
    return Check(kernel, entry, alternative, problems)


def _likely_element(
    kernel: Kernel, key: SizeKey, simplex: str
) -> tuple[int | tuple[int, int], str]:
    """The order and the shape of an element that has this size, or else rows and columns."""
    rows, columns = key.shape(kernel)
    for shape in [key.element] if key.element else [simplex, "tetrahedron", "triangle", "line"]:
        if order := order_of(kernel, (rows, columns), shape):
            return order, shape
    return (rows, columns or rows), key.element or "tetrahedron"


def _judge(worker: Worker, check: Check, device: Device | None, seconds: float) -> Verdict:
    alternative = check.alternative
    try:
        if alternative.fault:
            raise alternative.fault
        if alternative.steps is None:
            return Verdict(True, "it stands for the default", alternative.source, check)
        notes: dict[str, None] = {}
        for problem in check.problems:
            found = worker.call(seconds, _build, problem, alternative.steps, device)
            notes |= dict.fromkeys(found)
    except BrokenDriver:
        raise
    except RecipeError as error:
        return Verdict(False, str(alternative.blame(error)), alternative.source, check)
    except FacemassError as error:
        return Verdict(False, f"{alternative.source}: {error}", alternative.source, check)
    return Verdict(True, "; ".join(notes), alternative.source, check)


def _build(problem: Problem, steps: tuple[Step, ...], device: Device | None) -> tuple[str, ...]:
    if device is not None:
        return build(problem, steps, queue_on(device)).code.notes
    return _build_under_oclgrind(problem, steps)


def _build_under_oclgrind(problem: Problem, steps: tuple[Step, ...]) -> tuple[str, ...]:
    (device,) = (d for d in devices_of(OPENCL) if d.platform == "Oclgrind")
    with tempfile.TemporaryDirectory() as folder:
        # Oclgrind reports to the log that is named when a context is made.
        log = Path(folder, "log")
        os.environ[_OCLGRIND_LOG] = str(log)
        queue = new_queue(device.address)
        try:
            notes = build_afresh(problem, steps, queue).code.notes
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
