"""Worker processes, so that a job that crashes or hangs costs only that job.

They are started as programs: `multiprocessing` would import the user's script again, and its pools
can neither time out one job nor survive its crash.
"""

import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from facemass.errors import DeviceFault, FacemassError, RecipeError, brief

T = TypeVar("T")


class TimedOut(RecipeError):
    """A job that passed its time limit."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """One process, started on first use and again after it dies."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        process, start = self._running(), time.monotonic()
        assert process.stdin and process.stdout
        try:
            pickle.dump((seconds, pickle.dumps((function, arguments))), process.stdin)
            process.stdin.flush()
            outcome, error = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = self._stop()
            if time.monotonic() - start >= seconds:
                raise TimedOut(f"it did not finish within {seconds:.0f} seconds") from None
            raise DeviceFault(f"it crashed the compiler or the driver (status {status})") from None
        if isinstance(error, DeviceFault):
            self._stop()
        if error:
            raise error
        return outcome

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _running(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise TimedOut("the workers have been stopped")
            if self._process is None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", "from facemass.workers import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=self._environment,
                    start_new_session=True,  # Ctrl-C is for the parent to handle.
                )
            return self._process

    def _stop(self) -> int | None:
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return None
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # A compiler may have started programs too.
        with suppress(OSError), process:
            pass  # Leaving the block closes the pipes and waits.
        return process.returncode


class Workers:
    """Runs tasks in threads, each with a worker process to itself while it lasts."""

    def __init__(self, count: int, environment: Mapping[str, str] | None = None) -> None:
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        self.count = count
        self._all = [
            Worker({**os.environ, **settings, **(environment or {})}) for _ in range(count)
        ]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._all:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(count)

    def submit(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        """Runs `task(worker, *arguments)`."""

        def with_worker() -> T:
            worker = self._idle.get()
            try:
                return task(worker, *arguments)
            finally:
                self._idle.put(worker)

        return self._threads.submit(with_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._all:
            worker.close()


def serve() -> None:
    """A worker's main loop."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Drivers print.
    requests: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        seconds, job = requests.get()
        # This ends even a job that is stuck in C code.
        faulthandler.dump_traceback_later(max(seconds, 0.001), exit=True)
        reply: tuple[Any, Exception | None]
        try:
            function, arguments = pickle.loads(job)
            reply = (function(*arguments), None)
        except FacemassError as error:
            reply = (None, error)
        except Exception as error:
            reply = (None, DeviceFault(brief(error)))
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()


def _listen(requests: queue.SimpleQueue[tuple[float, bytes]]) -> None:
    """The pipe closes however the parent ends, and then this worker ends too, even in mid-job."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    os.killpg(os.getpid(), signal.SIGKILL)
