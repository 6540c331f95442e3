"""Times right-hand sides of grudge's and MIRGE-Com's models, on the lazy context and on others.

python benchmarks/grudge_models.py --model wave euler --cubes 26

Each model has four processes, of 3 GB each at 26 cubes. They set up and compile side by side, and
are then timed one at a time.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyopencl as cl
from arraycontext import rec_map_container
from grudge.array_context import PyOpenCLArrayContext, get_reasonable_array_context_class
from grudge.discretization import make_discretization_collection
from grudge.dof_desc import DISCR_TAG_BASE, DISCR_TAG_QUAD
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
from facemass.runtime.opencl.devices import describe, find_device

CONTEXTS = {
    "lazy": facemass.grudge.LazyArrayContext,
    "eager": facemass.grudge.ArrayContext,
    "stock": PyOpenCLArrayContext,
    "stock-lazy": lambda *a, **k: get_reasonable_array_context_class(True, False)(*a, **k),
}
# Those of facemass, loopy and PyOpenCL, and of the drivers.
CACHES = ("FACEMASS_CACHE", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
ROUNDS, ROUND_SECONDS = 5, 0.1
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
    # On MIRGE-Com's fork, this module cannot be imported.
    from grudge.models.euler import ConservedEulerField, EulerOperator, InviscidWallBC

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


def mirgecom(actx: Any, mesh: Any, name: str) -> Model:
    from mirgecom_models import navier_stokes

    return navier_stokes(actx, mesh, name)


MODELS: dict[str, Callable[[Any, Any], Model]] = {
    "wave": wave,
    "euler": euler,
    "euler-quadrature": lambda actx, mesh: euler(actx, mesh, quadrature=6),
}
MIRGECOM = {
    name: partial(mirgecom, name=name)
    for name in ("ns", "ns-species", "ns-reacting", "ns-reacting-20")
}
CHANNEL = {"in": ["-x"], "out": ["+x"], "wall": ["-y", "+y", "-z", "+z"]}


class WatchedPool(MemoryPool):
    """Notes the most bytes that were in use at once."""

    peak = 0

    def __call__(self, size: int) -> Any:
        buffer = self.allocate(size)
        self.peak = max(self.peak, self.active_bytes)
        return buffer


class Solver:
    """One model on one context."""

    current: "Solver"

    def __init__(self, model: str, context: str, cubes: int) -> None:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", facemass.RecipeWarning)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(cl.Context([find_device()]), properties=profiling)
        describe(self.queue.device)  # This readies PyPI's PoCL for grudge's own contexts too.
        self.pool = WatchedPool(ImmediateAllocator(self.queue))
        self.actx = CONTEXTS[context](self.queue, allocator=self.pool)
        mesh = generate_regular_rect_mesh(
            a=(0,) * 3,
            b=(1,) * 3,
            nelements_per_axis=(cubes,) * 3,
            boundary_tag_to_face=CHANNEL if model in MIRGECOM else None,
        )

        start = time.perf_counter()
        rhs, state = (MODELS | MIRGECOM)[model](self.actx, mesh)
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

    def median_seconds(self) -> np.ndarray:
        calls = 1 + int(ROUND_SECONDS / self.seconds()[0])
        return np.median([self.seconds(calls) for _ in range(ROUNDS)], axis=0)

    def tune(self, budget: float) -> None:
        facemass.tune(self.rhs, budget=budget)

    def costs(self) -> tuple[float, int]:
        return self.setup_seconds, self.pool.peak

    def rates(self) -> np.ndarray:
        fields: list[np.ndarray] = []
        rec_map_container(
            lambda x: fields.append(self.actx.to_numpy(x)) or x, self.rhs(0.0, self.state)
        )
        return np.stack(fields)

    def launches(self) -> list[str]:
        (program,), rounds = self.rhs.programs, []
        for _ in range(ROUNDS):
            self.seconds()
            rounds.append([event.profile.end - event.profile.start for event in program.events])
        return [
            f"{1e-6 * nanoseconds:9.3f} ms {launch.bytes / nanoseconds:6.0f} GB/s {launch}"
            + "".join(f"\n{'':27}{step}" for step in launch.steps)
            for launch, nanoseconds in zip(
                program.report.launches, np.median(rounds, 0), strict=True
            )
        ]


class Process(ProcessPoolExecutor):
    """Holds a solver, so that no two share what they have built."""

    def __init__(self, model: str, context: str, cubes: int) -> None:
        super().__init__(1, get_context("spawn"), Solver, (model, context, cubes))
        self.set_up = self.ask(Solver.costs)  # This starts it, in the present environment.

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.submit(_on_solver, method, *arguments)


def _on_solver(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(Solver.current, *arguments)


@dataclass
class Comparison:
    model: str
    cold: Process
    warm: Process  # finds the caches as `cold` leaves them
    eager: dict[str, Process]


def start(model: str, options: argparse.Namespace, stack: ExitStack) -> Comparison:
    def process(context: str) -> Process:
        return stack.enter_context(Process(model, context, options.cubes))

    with patch.dict(os.environ, dict.fromkeys(CACHES, stack.enter_context(TemporaryDirectory()))):
        cold, warm = process("lazy"), process("lazy")
    return Comparison(model, cold, warm, {context: process(context) for context in options.against})


def first_calls(processes: list[Process]) -> list[float]:
    return [call.result()[0] for call in [process.ask(Solver.seconds) for process in processes]]


def print_rows(comparison: Comparison, cold: float, warm: float) -> list[str]:
    """Returns the lazy context's launches."""
    launches = comparison.warm.ask(Solver.launches).result()
    lazy_rates = comparison.warm.ask(Solver.rates).result()
    for context, process in {"lazy": comparison.warm, **comparison.eager}.items():
        count, first, differs = str(len(launches)), f"{cold:.1f}, {warm:.1f}", ""
        if context != "lazy":
            count, first = "", f"{first_calls([process])[0]:.1f}"
            rates = process.ask(Solver.rates).result()
            differs = f"{abs(lazy_rates - rates).max() / abs(rates).max():.1e}"
        wall, host = process.ask(Solver.median_seconds).result()
        setup, peak = process.ask(Solver.costs).result()
        print(
            f"| {comparison.model} | {context} | {1e3 * wall:.3f} | {1e3 * host:.3f} | {count} "
            f"| {setup:.0f} | {first} | {peak / 1e6:.0f} | {differs} |",
            flush=True,
        )
    return launches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    eager = ["eager", "stock"]
    parser.add_argument("--model", nargs="+", choices=MODELS | MIRGECOM, default=list(MODELS))
    parser.add_argument(
        "--against", nargs="*", choices=[*eager, "stock-lazy"], default=eager, help="contexts"
    )
    parser.add_argument("--cubes", type=int, default=26, help="along an edge, six tetrahedra each")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="tune before timing")
    options = parser.parse_args()

    print(f"{find_device().name.strip()}, {6 * options.cubes**3:,} tetrahedra\n\n{HEADER}")
    with ExitStack() as stack:
        comparisons = [start(model, options, stack) for model in options.model]
        colds = first_calls([comparison.cold for comparison in comparisons])
        warms = first_calls([comparison.warm for comparison in comparisons])
        for comparison in comparisons:
            for process in comparison.eager.values():
                process.set_up.result()

        lines = []
        for comparison, cold, warm in zip(comparisons, colds, warms, strict=True):
            if options.tune:
                comparison.warm.ask(Solver.tune, options.tune).result()
            lines += ["", f"{comparison.model}:", *print_rows(comparison, cold, warm)]
        print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
