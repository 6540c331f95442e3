"""What the example solvers share: a mesh of the unit cube, time steps, options and output."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from rich.progress import track

import facemass

# The cells of one cube, by its corners. Corner c lies at the binary digits of c, x being the last.
CUBE_CELLS = {
    "tetrahedron": [[0, a, b, 7] for a, b in ((1, 3), (3, 2), (2, 6), (6, 4), (4, 5), (5, 1))],
    "hexahedron": [list(range(8))],
}

# (a, b) for each stage of Carpenter and Kennedy's low-storage Runge-Kutta method of order four.
RUNGE_KUTTA = (
    (0.0, 1432997174477 / 9575080441755),
    (-567301805773 / 1357537059087, 5161836677717 / 13612068292357),
    (-2404267990393 / 2016746695238, 1720146321549 / 2090206949498),
    (-3550918686646 / 2091501179385, 3134564353537 / 4481467310338),
    (-1275806237668 / 842570457699, 2277821191437 / 14882151754819),
)
COURANT = 1.8


@dataclass(frozen=True)
class Mesh:
    """Straight elements, so each geometric factor has one value for an element or a face."""

    element: Any  # from facemass.element
    nodes: np.ndarray  # (3, elements, nodes)
    jacobian: np.ndarray  # (elements,)
    metric: np.ndarray  # (3, 3, elements): dr/dx, indexed [x, r]
    normal: np.ndarray  # (3, faces, elements): outward, of length 1
    scale: np.ndarray  # (faces, elements): the face's Jacobian over the element's
    neighbour: np.ndarray  # (faces, elements)
    neighbour_nodes: np.ndarray  # (faces, elements, face nodes)

    def time_step(self, speed: float) -> float:
        """A stable step for waves up to this speed."""
        return COURANT / (speed * self.scale.max() * (self.element.order + 1) ** 2)

    def l2_norm(self, fields: np.ndarray) -> float:
        squares = np.sum(fields * (fields @ self.element.matrix("mass")), axis=(0, 2))
        return float(np.sqrt(squares @ self.jacobian))


def box_mesh(shape: str, order: int, cubes: int, periodic: bool = False) -> Mesh:
    """The unit cube in cubes^3 parts. A periodic mesh needs three or more along an edge."""
    element = facemass.element(shape, order)
    origins = np.indices((cubes,) * 3).reshape(3, -1, 1, 1)
    offsets = np.array([np.right_shift(CUBE_CELLS[shape], x) & 1 for x in range(3)])
    vertices = (origins + offsets[:, None]).reshape(3, -1, offsets.shape[-1])

    # Opposite walls become neighbours when their vertices have the same numbers.
    grid = (cubes if periodic else cubes + 1,) * 3
    neighbours = element.connect(np.ravel_multi_index(tuple(vertices), grid, mode="wrap"))

    # x = dx/dr r + shift takes the reference vertices to those of the cell.
    affine = vertices / cubes @ np.linalg.pinv(np.insert(element.vertices, 3, 1, axis=0))
    nodes = affine @ np.insert(element.nodes, 3, 1, axis=0)
    dx_dr = affine[..., :3].swapaxes(0, 1)
    metric = np.linalg.inv(dx_dr).T
    normal = np.einsum("xre,rf->xfe", metric, element.normals)
    scale = np.linalg.norm(normal, axis=0)
    return Mesh(element, nodes, np.linalg.det(dx_dr), metric, normal / scale, scale, *neighbours)


def upload(queue: cl.CommandQueue, **arrays: np.ndarray) -> dict[str, cla.Array]:
    return {name: cla.to_device(queue, np.ascontiguousarray(a)) for name, a in arrays.items()}


def integrate(
    stage: Callable[..., object],
    q: cla.Array,
    final_time: float,
    max_dt: float,
    quiet: bool = False,
) -> tuple[np.ndarray, float]:
    """The state at `final_time`, and the wall-clock seconds that a stage took on average."""
    steps = int(np.ceil(final_time / max_dt))
    # Neighbours still read q while a stage writes, so the two arrays take turns.
    queue, q_next = q.queue, cla.zeros_like(q)

    # The first call builds and verifies the kernel. With dt = 0 it changes nothing.
    stage(q=q, q_next=q_next, a=0.0, b=0.0, dt=0.0)
    queue.finish()

    start, last_step = time.perf_counter(), cl.enqueue_marker(queue)
    for _ in track(range(steps), "time steps", transient=True, disable=quiet):
        for a, b in RUNGE_KUTTA:
            stage(q=q, q_next=q_next, a=a, b=b, dt=final_time / steps)
            q, q_next = q_next, q
        # Calls do not block. One step ahead, the host keeps the device busy and the bar truthful.
        last_step.wait()
        last_step = cl.enqueue_marker(queue)
    queue.finish()
    seconds = (time.perf_counter() - start) / (steps * len(RUNGE_KUTTA))
    return q.get(), seconds


def make_parser(description: str) -> argparse.ArgumentParser:
    def positive(kind: type) -> Callable[[str], float]:
        def number(text: str) -> float:
            if not 0 < kind(text) < np.inf:
                raise argparse.ArgumentTypeError(f"must be positive, not {text}")
            return kind(text)

        return number

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--element", choices=CUBE_CELLS, default="tetrahedron")
    parser.add_argument("--order", type=positive(int), default=4)
    parser.add_argument("--cubes", type=positive(int), default=4, help="along each edge")
    parser.add_argument("--final-time", type=positive(float), default=0.5)
    parser.add_argument("--output", metavar="FILE.vtu", help="write for ParaView (needs meshio)")
    return parser


def report(mesh: Mesh, device: cl.Device, t: float, error: np.ndarray, seconds: float) -> None:
    cells = f"{len(mesh.jacobian):,} {mesh.element.shape.removesuffix('on')}a"
    print(f"{cells} of order {mesh.element.order} on {device.name}")
    print(f"L2 error at t = {t}: {mesh.l2_norm(error):.3e}")
    print(f"stage: {1e3 * seconds:.3f} ms")


def write_vtu(path: str, mesh: Mesh, **fields: np.ndarray) -> None:
    """Fields of shape (elements, nodes) or (3, elements, nodes), on linear cells between nodes."""
    import meshio
    import modepy

    lattice = list(product(range(mesh.element.order + 1), repeat=3))
    if mesh.element.shape == "tetrahedron":
        lattice = [point for point in lattice if sum(point) <= mesh.element.order]
        kind, cells = "tetra", np.array(modepy.submesh_for_shape(modepy.Simplex(3), lattice))
    else:
        cells = np.array(modepy.submesh_for_shape(modepy.Hypercube(3), [p[::-1] for p in lattice]))
        kind, cells = "hexahedron", cells[:, [0, 1, 3, 2, 4, 5, 7, 6]]  # VTK goes round each face

    def by_point(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-2], -1).T

    first_nodes = len(lattice) * np.arange(len(mesh.jacobian))
    meshio.write_points_cells(
        path,
        by_point(mesh.nodes),
        {kind: np.add.outer(first_nodes, cells).reshape(-1, cells.shape[1])},
        point_data={name: by_point(values) for name, values in fields.items()},
        file_format="vtu",
    )
