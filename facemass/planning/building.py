"""Builds a program's kernels side by side, and each once among processes that share a cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager, nullcontext, suppress

from rich.console import Console
from rich.progress import track

from facemass.cache import alone, lock_for, path_for
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.garbage import rare_collections
from facemass.kernel.problem import Problem
from facemass.paths import cache_folder, why_unwritable
from facemass.recipe.choice import Preferences
from facemass.runtime.devices import queue_on
from facemass.runtime.queue import Queue
from facemass.runtime.select import Selector
from facemass.workers import Worker, Workers, usable_cores

_BUILD_SECONDS = 600
_CHARACTERS_PER_START = 6000  # of instructions, that are built in the time that a worker starts


def is_built(problem: Problem, queue: Queue) -> bool:
    with suppress(OSError):
        return path_for(*_marker(problem, queue)).exists()
    return False


def is_worth_workers(problems: Sequence[Problem], queue: Queue) -> bool:
    sizes = sorted(map(_size, problems))
    can_share = bool(queue.device.address) and not why_unwritable(cache_folder())
    return sum(sizes[:-1]) > _CHARACTERS_PER_START and can_share


def build_side_by_side(jobs: Sequence[tuple[Problem, int]], queue: Queue, title: str) -> None:
    """Fills the cache for problems and their elements. What fails here is left to its launch."""

    def build(worker: Worker, problem: Problem, elements: int) -> None:
        # What another process is building is passed by, so that ranks take different kernels.
        marker = _marker(problem, queue)
        with suppress(OSError, FacemassError), lock_for(*marker).acquire(blocking=False):
            if not is_built(problem, queue):
                worker.call(_BUILD_SECONDS, _build, queue.device, problem, elements)
                path_for(*marker).touch()

    console = Console(stderr=True)
    with Workers(min(usable_cores(), len(jobs))) as workers:
        builds = [workers.submit(build, *job) for job in sorted(jobs, key=lambda x: -_size(x[0]))]
        for future in track(
            as_completed(builds), f"building {title}", len(builds),
            console=console, transient=True, disable=not console.is_terminal,
        ):  # fmt: skip
            future.result()


@contextmanager
def building_alone(problem: Problem, queue: Queue) -> Iterator[None]:
    """Waits for any process that is building the problem, and has later ones wait for this."""
    marker = _marker(problem, queue)
    with nullcontext() if is_built(problem, queue) else alone(*marker):
        yield
        with suppress(OSError):  # The cache is never needed.
            path_for(*marker).touch()


@rare_collections()
def _build(device: Device, problem: Problem, elements: int) -> None:
    Selector(queue_on(device), Preferences()).select(problem, elements)


def _size(problem: Problem) -> int:
    return len(problem.kernel.instructions)


def _marker(problem: Problem, queue: Queue) -> tuple[str, object]:
    return "built", (problem.key, queue.device, queue.toolchain)
