"""Times the right-hand sides of grudge's own models on the lazy context, beside the eager ones.

python benchmarks/grudge_models.py --model wave euler --cubes 26
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyopencl as cl
from grudge.array_context import PyOpenCLArrayContext
from grudge.discretization import make_discretization_collection
from grudge.dof_desc import DISCR_TAG_BASE, DISCR_TAG_QUAD
from grudge.models.euler import ConservedEulerField, EulerOperator, InviscidWallBC
from grudge.models.wave import WeakWaveOperator
from meshmode.discretization.poly_element import (
    QuadratureSimplexGroupFactory,
    default_simplex_group_factory,
)
from meshmode.mesh import BTAG_ALL
from meshmode.mesh.generation import generate_regular_rect_mesh
from pyopencl.tools import ImmediateAllocator, MemoryPool
from pytools import obj_array

import facemass
from facemass.device import find_device

CONTEXTS = {
    "lazy": facemass.grudge.LazyArrayContext,
    "eager": facemass.grudge.ArrayContext,
    "stock": PyOpenCLArrayContext,
}
# Those of facemass, loopy and PyOpenCL, and of the drivers.
CACHES = ("FACEMASS_CACHE", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
HEADER = """\
| Model | Context | Wall, ms | Host, ms | Launches | Set-up, s | First call, cold and warm, s \
| Peak, MB | Lazy differs by |
| --- | --- | --- | --- | --- | --- | --- | --- | --- |"""

Model = tuple[Callable[..., Any], Any]  # a right-hand side, and a state


def wave(actx: Any, mesh: Any) -> Model:
    dcoll = make_discretization_collection(actx, mesh, order=4)
    x = actx.thaw(dcoll.nodes())
    state = obj_array.flat(actx.np.sin(3 * x[0]) * x[1], *(actx.np.cos(2 * c) * x[0] for c in x))
    return WeakWaveOperator(dcoll, 1.0, flux_type="upwind", dirichlet_tag=BTAG_ALL).operator, state


def euler(actx: Any, mesh: Any, quadrature: int | None = None) -> Model:
    groups = {DISCR_TAG_BASE: default_simplex_group_factory(mesh.dim, 3)}
    if quadrature:
        groups[DISCR_TAG_QUAD] = QuadratureSimplexGroupFactory(quadrature)
    dcoll = make_discretization_collection(actx, mesh, discr_tag_to_group_factory=groups)
    x = actx.thaw(dcoll.nodes())
    state = ConservedEulerField(
        mass=1 + 0.2 * actx.np.sin(3 * x[0]) * x[1],
        energy=2.5 + 0.3 * actx.np.cos(2 * x[1]),
        momentum=obj_array.new_1d([0.3 * actx.np.cos(2 * c) * x[0] for c in x]),
    )
    tag = DISCR_TAG_QUAD if quadrature else None
    model = EulerOperator(dcoll, {BTAG_ALL: InviscidWallBC()}, "lf", quadrature_tag=tag)
    return lambda t, q: model.operator(actx, t, q), state


MODELS: dict[str, Callable[[Any, Any], Model]] = {
    "wave": wave,
    "euler": euler,
    "euler-quadrature": lambda actx, mesh: euler(actx, mesh, quadrature=6),
}


class WatchedPool(MemoryPool):
    """Notes the most bytes that were in use at once."""

    peak = 0

    def __call__(self, size: int) -> Any:
        buffer = self.allocate(size)
        self.peak = max(self.peak, self.active_bytes)
        return buffer


class Solver:
    """One model on one context. Each has a process, so that no two share what they have built."""

    current: "Solver"

    def __init__(self, model: str, context: str, cubes: int) -> None:
        warnings.simplefilter("ignore")
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(cl.Context([find_device()]), properties=profiling)
        self.pool = WatchedPool(ImmediateAllocator(self.queue))
        self.actx = CONTEXTS[context](self.queue, allocator=self.pool)
        mesh = generate_regular_rect_mesh(a=(0,) * 3, b=(1,) * 3, nelements_per_axis=(cubes,) * 3)

        start = time.perf_counter()
        rhs, state = MODELS[model](self.actx, mesh)
        self.state = self.actx.freeze_thaw(state)
        rhs(0.0, self.state)  # grudge builds its connections and geometry when they are first used.
        self.queue.finish()
        self.setup_seconds = time.perf_counter() - start
        self.rhs = self.actx.compile(rhs)
        Solver.current = self

    def seconds(self, calls: int = 1) -> tuple[float, float]:
        """The wall time of a call, and the host's share of it."""
        start = time.perf_counter()
        for step in range(calls):
            self.rhs(0.1 * step, self.state)
        host = time.perf_counter() - start
        self.queue.finish()
        return (time.perf_counter() - start) / calls, host / calls

    def times(self, calls: int) -> list[float]:
        self.seconds()
        return [*map(median, zip(*(self.seconds(calls) for _ in range(5)), strict=True))]

    def tune(self, budget: float) -> None:
        facemass.tune(self.rhs, budget=budget)

    def costs(self) -> tuple[float, int]:
        return self.setup_seconds, self.pool.peak

    def rates(self) -> np.ndarray:
        rates = self.rhs(0.0, self.state)
        fields = [rates.mass, rates.energy, *rates.momentum] if hasattr(rates, "mass") else rates
        return np.stack([self.actx.to_numpy(field[0]) for field in fields])

    def launches(self) -> list[str]:
        (program,) = self.rhs.programs
        self.seconds()
        return [
            f"{1e-6 * (event.profile.end - event.profile.start):10.3f} ms {launch}"
            for launch, event in zip(program.report.launches, program.events, strict=True)
        ]


def ask(process: ProcessPoolExecutor, method: Callable[..., Any], *arguments: Any) -> Any:
    return process.submit(_on_solver, method, *arguments).result()


def _on_solver(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(Solver.current, *arguments)


def compare(model: str, options: argparse.Namespace, stack: ExitStack) -> list[str]:
    """Prints the model's rows, and returns its launches. Only the set-ups run side by side."""

    def start(context: str) -> ProcessPoolExecutor:
        arguments = (model, context, options.cubes)
        process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), Solver, arguments))
        process.submit(int)  # This starts it, in the present environment.
        return process

    with patch.dict(os.environ, dict.fromkeys(CACHES, stack.enter_context(TemporaryDirectory()))):
        cold, warm = start("lazy"), start("lazy")
    processes = {"lazy": warm, **{context: start(context) for context in options.against}}

    ask(warm, Solver.costs)
    first_calls = ", ".join(f"{ask(process, Solver.seconds)[0]:.1f}" for process in (cold, warm))
    if options.tune:
        ask(warm, Solver.tune, options.tune)
    rates = {context: ask(process, Solver.rates) for context, process in processes.items()}
    launches = ask(warm, Solver.launches)
    for context, process in processes.items():
        wall, host = ask(process, Solver.times, options.calls)
        setup, peak = ask(process, Solver.costs)
        error = abs(rates["lazy"] - rates[context]).max() / abs(rates[context]).max()
        count, first, differs = (len(launches), first_calls, "")
        if context != "lazy":
            count, first, differs = "", "", f"{error:.1e}"
        print(
            f"| {model} | {context} | {1e3 * wall:.3f} | {1e3 * host:.3f} | {count} | {setup:.0f} "
            f"| {first} | {peak / 1e6:.0f} | {differs} |",
            flush=True,
        )
    return launches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    eager = ["eager", "stock"]
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--against", nargs="*", choices=eager, default=eager, help="contexts")
    parser.add_argument("--cubes", type=int, default=26, help="along an edge, six tetrahedra each")
    parser.add_argument("--calls", type=int, default=20, help="in each of five timed rounds")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="tune before timing")
    options = parser.parse_args()

    print(f"{find_device().name.strip()}, {6 * options.cubes**3:,} tetrahedra\n\n{HEADER}")
    lines = []
    for model in options.model:
        with ExitStack() as stack:
            lines += ["", f"{model}:", *compare(model, options, stack)]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
