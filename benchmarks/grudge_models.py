"""Times the right-hand sides of grudge's own models, and prints a line of JSON for each.

python benchmarks/grudge_models.py --model wave euler --cubes 26 --context lazy --check
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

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


def measure(model: str, context: str, mesh: Any, options: argparse.Namespace) -> dict[str, Any]:
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    queue = cl.CommandQueue(cl.Context([find_device()]), properties=profiling)
    pool = WatchedPool(ImmediateAllocator(queue))
    actx = CONTEXTS[context](queue, allocator=pool)

    def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
        start = time.perf_counter()
        result = work()
        queue.finish()
        return time.perf_counter() - start, result

    def set_up() -> Model:
        rhs, state = MODELS[model](actx, mesh)
        state = actx.freeze_thaw(state)
        rhs(0.0, state)  # grudge builds its connections and geometry when they are first used.
        return actx.compile(rhs), state

    def calls() -> float:
        """Returns the host's share of the time."""
        start = time.perf_counter()
        for step in range(options.calls):
            rhs(0.1 * step, state)
        return time.perf_counter() - start

    setup, (rhs, state) = seconds(set_up)
    first, _ = seconds(lambda: rhs(0.0, state))
    if options.tune and context == "lazy":
        facemass.tune(rhs, budget=options.tune)
    seconds(lambda: rhs(0.0, state))
    wall, host = map(median, zip(*(seconds(calls) for _ in range(5)), strict=True))
    record = {
        "model": model,
        "context": context,
        "device": queue.device.name,
        "elements": mesh.nelements,
        "wall_ms": round(1e3 * wall / options.calls, 4),
        "host_ms": round(1e3 * host / options.calls, 4),
        "setup_s": round(setup, 2),
        "first_call_s": round(first, 2),
        "peak_bytes": pool.peak,
    }
    if context == "lazy":
        (program,) = rhs.programs
        record |= {"launches": len(program.events), "bytes": program.report.bytes}
        record["kernels"] = [
            vars(launch) | {"device_ms": round(1e-6 * (event.profile.end - event.profile.start), 4)}
            for launch, event in zip(program.report.launches, program.events, strict=True)
        ]
    if options.check:
        stock = PyOpenCLArrayContext(queue, allocator=MemoryPool(ImmediateAllocator(queue)))
        stock_rhs, stock_state = MODELS[model](stock, mesh)
        got, expected = on_host(actx, rhs(0.0, state)), on_host(stock, stock_rhs(0.0, stock_state))
        record["error"] = float(abs(got - expected).max() / abs(expected).max())
    return record


def on_host(actx: Any, fields: Any) -> np.ndarray:
    fields = [fields.mass, fields.energy, *fields.momentum] if hasattr(fields, "mass") else fields
    return np.stack([actx.to_numpy(field[0]) for field in fields])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--context", nargs="+", choices=CONTEXTS, default=["lazy"])
    parser.add_argument("--cubes", type=int, default=26, help="along an edge, six tetrahedra each")
    parser.add_argument("--calls", type=int, default=20, help="in each of five timed rounds")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="tune before timing")
    parser.add_argument("--check", action="store_true", help="compare with the stock eager context")
    options = parser.parse_args()

    warnings.simplefilter("ignore", DeprecationWarning)
    mesh = generate_regular_rect_mesh(
        a=(0,) * 3, b=(1,) * 3, nelements_per_axis=(options.cubes,) * 3
    )
    for model in options.model:
        for context in options.context:
            print(json.dumps(measure(model, context, mesh, options)), flush=True)


if __name__ == "__main__":
    main()
