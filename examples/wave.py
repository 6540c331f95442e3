"""A 3-D wave solver in nodal DG, with each Runge-Kutta stage in one kernel.

It solves  p_t + div v = 0,  v_t + grad p = 0  in the unit cube, with p = 0 on the walls, and
compares the result with the exact standing wave. The scheme is in wave_stage.hjson.

    python examples/wave.py --order 4 --cubes 4 --element hexahedron --output wave.vtu
"""

from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from common import Mesh, box_mesh, integrate, make_parser, report, upload, write_vtu

import facemass

KERNEL = Path(__file__).with_name("wave_stage.hjson")
FREQUENCY = np.pi * np.sqrt(3)


def exact(points: np.ndarray, t: float) -> np.ndarray:
    """(p, v_x, v_y, v_z) at `points`, whose first axis is x, y, z."""
    (sx, sy, sz), (cx, cy, cz) = np.sin(np.pi * points), np.cos(np.pi * points)
    velocity = (
        -np.sin(FREQUENCY * t) / np.sqrt(3) * np.array([cx * sy * sz, sx * cy * sz, sx * sy * cz])
    )
    return np.array([np.cos(FREQUENCY * t) * sx * sy * sz, *velocity])


def solve(queue: cl.CommandQueue, mesh: Mesh, final_time: float) -> tuple[np.ndarray, float]:
    """The state at `final_time`, of shape (4, elements, nodes), and the seconds of a stage."""
    # The element fills in the matrices and face_nodes.
    stage = facemass.operator(
        KERNEL,
        queue,
        element=mesh.element,
        neighbour=mesh.neighbour,
        neighbour_nodes=mesh.neighbour_nodes,
    )
    on_wall = mesh.neighbour == np.arange(len(mesh.jacobian))
    side = np.where(on_wall, -1.0, 1.0)
    geometry = upload(queue, metric=mesh.metric, normal=mesh.normal, scale=mesh.scale, side=side)

    q = cla.to_device(queue, exact(mesh.nodes, 0))
    max_dt = mesh.time_step(speed=1.0)
    return integrate(partial(stage, res=cla.zeros_like(q), **geometry), q, final_time, max_dt)


def plot_slice(path: str, mesh: Mesh, pressure: np.ndarray, cubes: int) -> None:
    from matplotlib.figure import Figure

    height = max(1, cubes // 2) / cubes
    x, y, z = mesh.nodes.round(12)  # so that the nodes which elements share are one point
    in_plane = np.isclose(z, height)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(
        aspect=1, xlabel="x", ylabel="y", title=f"pressure at z = {height:.2f}"
    )
    figure.colorbar(axes.tricontourf(x[in_plane], y[in_plane], pressure[in_plane], levels=20))
    figure.savefig(path)


def main() -> None:
    parser = make_parser("A standing wave in a cube, by nodal DG.")
    parser.add_argument("--plot", metavar="FILE", help="draw a slice (needs matplotlib)")
    options = parser.parse_args()

    context = cl.create_some_context(interactive=False)  # named, so that it outlives its queue
    queue = cl.CommandQueue(context)
    mesh = box_mesh(options.element, options.order, options.cubes)
    q, seconds = solve(queue, mesh, options.final_time)

    error = q - exact(mesh.nodes, options.final_time)
    report(mesh, queue.device, options.final_time, error, seconds)
    if options.plot:
        plot_slice(options.plot, mesh, q[0], options.cubes)
    if options.output:
        write_vtu(options.output, mesh, pressure=q[0], velocity=q[1:])


if __name__ == "__main__":
    main()
