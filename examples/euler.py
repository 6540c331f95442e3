"""A 3-D compressible Euler solver in nodal DG, on one device or on the ranks of an MPI job.

A strong sound wave crosses the periodic unit cube obliquely in a steady wind, and steepens as it
goes. Until it breaks, it is known exactly. The scheme is in euler_stage.hjson.

    python examples/euler.py --order 4 --cubes 4 --output euler.vtu
    mpiexec -n 2 python examples/euler.py
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from common import Mesh, box_mesh, integrate, make_parser, report, upload, write_vtu

import facemass

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

KERNEL = Path(__file__).with_name("euler_stage.hjson")
GAMMA = 1.4

# Density and the speed of sound are 1 where the gas moves with the wind.
WIND = np.array([0.3, 0.2, -0.1])
WAVE_VECTOR = 2 * np.pi * np.array([1, -1, 1])
WAVE_NUMBER = np.linalg.norm(WAVE_VECTOR)
AMPLITUDE = 0.05  # of the velocity
BREAKING_TIME = 2 / ((GAMMA + 1) * AMPLITUDE * WAVE_NUMBER)
MAX_SPEED = 1 + np.linalg.norm(WIND) + (GAMMA + 1) / 2 * AMPLITUDE


def exact(points: np.ndarray, t: float) -> np.ndarray:
    """(density, momentum, energy) of Riemann's simple wave, at `points` of first axis x, y, z.

    Each value u of the velocity travels at 1 + (gamma + 1) u / 2 through the wind, so its phase
    solves  phase + (t / breaking time) sin(phase) = the phase of a weak wave.
    """
    weak = np.tensordot(WAVE_VECTOR, points, 1) - (WAVE_VECTOR @ WIND + WAVE_NUMBER) * t
    weak, steepness = (weak + np.pi) % (2 * np.pi) - np.pi, t / BREAKING_TIME
    # From 0, Newton's method closes in on the root from one side.
    phase = np.zeros_like(weak)
    while abs(residual := phase + steepness * np.sin(phase) - weak).max() > 1e-14:
        phase -= residual / (1 + steepness * np.cos(phase))

    u = AMPLITUDE * np.sin(phase)
    density = (1 + (GAMMA - 1) / 2 * u) ** (2 / (GAMMA - 1))
    velocity = np.array([w + k / WAVE_NUMBER * u for w, k in zip(WIND, WAVE_VECTOR, strict=True)])
    energy = density**GAMMA / (GAMMA * (GAMMA - 1)) + density * np.sum(velocity**2, axis=0) / 2
    return np.array([density, *(density * velocity), energy])


class Part:
    """One rank's run of the elements, followed by ghosts: copies of other ranks' that touch it."""

    def __init__(self, queue: cl.CommandQueue, mesh: Mesh, comm: "Intracomm | None") -> None:
        self.comm = comm
        rank, ranks = (comm.rank, comm.size) if comm else (0, 1)
        _, elements, nodes = mesh.nodes.shape
        starts = elements * np.arange(ranks + 1) // ranks
        self.own = np.arange(starts[rank], starts[rank + 1])
        ghosts = np.setdiff1d(mesh.neighbour[:, self.own], self.own)
        self.local = np.concatenate([self.own, ghosts])

        local_number = np.empty(elements, np.int32)
        local_number[self.local] = np.arange(len(self.local))
        self.neighbour = local_number[mesh.neighbour[:, self.own]]

        if comm:
            # Ghosts are sorted, and so grouped by owner. Each owner learns which ones to send.
            wanted = np.split(ghosts, np.searchsorted(ghosts, starts[1:-1]))
            owed = comm.alltoall(wanted)
            self.send_counts = [5 * nodes * len(group) for group in owed]
            self.receive_counts = [5 * nodes * len(group) for group in wanted]
            places = np.arange(5 * len(self.local) * nodes, dtype=np.int32).reshape(5, -1, nodes)
            to_send = places.swapaxes(0, 1)[local_number[np.concatenate(owed)]]
            self.to_send = cla.to_device(queue, to_send.ravel())
            self.received = np.empty((len(ghosts), 5, nodes))

    def fill_ghosts(self, q: cla.Array) -> None:
        """Only the elements along the cuts leave the device."""
        if self.comm:
            sent = cla.take(q, self.to_send).get()
            self.comm.Alltoallv((sent, self.send_counts), (self.received, self.receive_counts))
            for field, values in enumerate(self.received.swapaxes(0, 1)):
                q[field, len(self.own) :].set(values.copy())

    def gather(self, q: np.ndarray) -> np.ndarray:
        """The state of the whole mesh, from that of each rank."""
        own = q[:, : len(self.own)]
        return np.concatenate(self.comm.allgather(own), axis=1) if self.comm else own


def solve(
    queue: cl.CommandQueue, mesh: Mesh, final_time: float, comm: "Intracomm | None" = None
) -> tuple[np.ndarray, float]:
    """The state at `final_time`, of shape (5, elements, nodes), and the seconds of a stage."""
    part = Part(queue, mesh, comm)
    own = part.own
    kernel = facemass.operator(
        KERNEL,
        queue,
        element=mesh.element,
        neighbour=part.neighbour,
        neighbour_nodes=mesh.neighbour_nodes[:, own],
    )
    arrays = upload(
        queue,
        metric=mesh.metric[..., own],
        normal=mesh.normal[..., own],
        scale=mesh.scale[..., own],
        res=np.zeros((5, *mesh.nodes[0, own].shape)),
    )

    def stage(q: cla.Array, **step: Any) -> None:
        part.fill_ghosts(q)
        kernel(q=q, gamma=GAMMA, **arrays, **step)

    q = cla.to_device(queue, exact(mesh.nodes[:, part.local], 0))
    state, seconds = integrate(stage, q, final_time, mesh.time_step(MAX_SPEED), quiet=bool(comm))
    return part.gather(state), seconds


def communicator() -> "Intracomm | None":
    """The job's ranks, if there are several. Without mpiexec, MPI need not be installed."""
    if not {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"} & set(os.environ):
        return None
    from mpi4py.MPI import COMM_WORLD

    return COMM_WORLD if COMM_WORLD.size > 1 else None


def main() -> None:
    parser = make_parser("A steepening sound wave in a periodic cube, by nodal DG.")
    options = parser.parse_args()
    if options.cubes < 3:
        parser.error("a periodic mesh needs at least 3 cubes along each edge")
    if options.final_time >= BREAKING_TIME:
        parser.error(f"the wave breaks into a shock at t = {BREAKING_TIME:.3f}; stop before that")

    # Ranks take in turn the devices that PYOPENCL_CTX names, as in 0:0,1.
    comm, devices = communicator(), cl.choose_devices(interactive=False)
    rank = comm.rank if comm else 0
    context = cl.Context([devices[rank % len(devices)]])  # named, so that it outlives its queue
    queue = cl.CommandQueue(context)

    # For brevity, every host holds the whole mesh. A device holds only its part.
    mesh = box_mesh(options.element, options.order, options.cubes, periodic=True)
    q, seconds = solve(queue, mesh, options.final_time, comm)

    if rank == 0:
        error = q - exact(mesh.nodes, options.final_time)
        report(mesh, queue.device, options.final_time, error, seconds)
        if options.output:
            write_vtu(options.output, mesh, density=q[0], momentum=q[1:4], energy=q[4])


if __name__ == "__main__":
    main()
