"""A 3-D wave solver in nodal DG, and a tutorial for facemass's Python API.

It solves  p_t + div v = 0,  v_t + grad p = 0  in the unit cube, with p = 0 on the walls, and
compares the result with the exact standing wave. In strong form, on each element,

    p_t = -div v + lift(flux),      v_t = -grad p + lift(n * flux'),

where `div`, `grad` and `lift` are facemass operators. The mesh, the fluxes and the time stepping
are the solver's own.

    python examples/wave.py --order 4 --cubes 4 --plot wave.png
"""

import argparse
import time
from dataclasses import dataclass
from itertools import permutations, product

import modepy
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool
from recursivenodes import recursive_nodes
from rich.progress import track

import facemass

FREQUENCY = np.pi * np.sqrt(3)


def exact(points: np.ndarray, t: float) -> np.ndarray:
    """(p, v_x, v_y, v_z) at `points`, whose first axis is x, y, z."""
    (sx, sy, sz), (cx, cy, cz) = np.sin(np.pi * points), np.cos(np.pi * points)
    velocity = (
        -np.sin(FREQUENCY * t) / np.sqrt(3) * np.array([cx * sy * sz, sx * cy * sz, sx * sy * cz])
    )
    return np.array([np.cos(FREQUENCY * t) * sx * sy * sz, *velocity])


@dataclass(frozen=True)
class Mesh:
    """Straight tetrahedra, so each geometric factor has one value per element: a last axis of 1."""

    nodes: np.ndarray  # (3, elements, nodes)
    jacobian: np.ndarray  # (elements, 1)
    metric: np.ndarray  # (3, 3, elements, 1): dr/dx, indexed [x, r]
    normals: np.ndarray  # (3, 4, elements)
    face_jacobian: np.ndarray  # (4, elements, 1)
    inside: np.ndarray  # (4, elements, face nodes): each face node's number among all nodes
    outside: np.ndarray  # and that of its twin across the face; on a wall, its own


def make_mesh(cubes: int, order: int) -> Mesh:
    """cubes^3 cubes, each cut into the six tetrahedra around its diagonal."""
    paths = [
        np.cumsum([[0, 0, 0], *np.eye(3, dtype=int)[list(axes)]], axis=0)
        for axes in permutations(range(3))
    ]
    corners = np.array(list(product(range(cubes), repeat=3)))
    vertices = (corners[:, None, None] + paths).reshape(-1, 4, 3)

    # `order=` means these nodes and this order of the faces, as in grudge.
    unit_nodes = recursive_nodes(3, order, "lgl", domain="biunit").T
    unit_face_nodes = recursive_nodes(2, order, "lgl", domain="biunit").T
    faces = modepy.faces_for_shape(modepy.Simplex(3))

    half_edges = (vertices[:, 1:] - vertices[:, :1]) / (2 * cubes)  # dx/dr, indexed [e, r, x]
    nodes = (
        np.einsum("erx,ri->xei", half_edges, unit_nodes + 1) + vertices[:, 0].T[..., None] / cubes
    )
    jacobian, metric = abs(np.linalg.det(half_edges)), np.linalg.inv(half_edges)

    normals, face_jacobian, inside = [], [], []
    for face in faces:
        a, b, c = (vertices[:, corner] for corner in face.volume_vertex_indices)
        normal = np.cross(b - a, c - a).astype(float)
        length = np.linalg.norm(normal, axis=1)
        outward = np.sign(np.sum(normal * (a - vertices.mean(axis=1)), axis=1))
        normals.append(normal.T * outward / length)
        face_jacobian.append(length / (2 * cubes) ** 2)
        picks = _nearest(face.map_to_volume(unit_face_nodes), unit_nodes)
        inside.append(np.arange(len(vertices))[:, None] * unit_nodes.shape[1] + picks)

    centres = np.concatenate(
        [vertices[:, list(f.volume_vertex_indices)].sum(axis=1) for f in faces]
    )
    own = np.concatenate(inside)
    across = own[_twins(centres)]
    points = nodes.reshape(3, -1)
    outside = np.take_along_axis(across, _nearest(points[:, own], points[:, across]), axis=1)
    return Mesh(
        nodes,
        jacobian[:, None],
        metric.transpose(1, 2, 0)[..., None],
        np.stack(normals, axis=1),
        np.array(face_jacobian)[..., None],
        np.array(inside, np.int32),
        outside.reshape(4, len(vertices), -1).astype(np.int32),
    )


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each point along the last axis, the number of the nearest of the others."""
    distances = (abs(points[..., [n]] - others).sum(axis=0) for n in range(points.shape[-1]))
    return np.stack([distance.argmin(axis=-1) for distance in distances], axis=-1)


def _twins(centres: np.ndarray) -> np.ndarray:
    """For each face, the other one with the same centre, or itself."""
    by_place = np.lexsort(centres.T)
    pairs = np.flatnonzero((centres[by_place[1:]] == centres[by_place[:-1]]).all(axis=1))
    twins = np.arange(len(centres))
    twins[by_place[pairs]], twins[by_place[pairs + 1]] = by_place[pairs + 1], by_place[pairs]
    return twins


# For face node i: the jump of the incoming characteristic, which is all that upwinding needs.
UPWIND_FLUX = """
    int here = inside[i], there = outside[i], face = i / face_nodes;
    int face_count = n / face_nodes;
    double jump = state[here] + (here == there ? state[here] : -state[there]), normal[3];
    for (int x = 0; x < 3; ++x) {
        normal[x] = normals[x * face_count + face];
        jump -= normal[x] * (state[(x + 1) * nodes + here] - state[(x + 1) * nodes + there]);
    }
    flux[i] = -0.5 * jump;
    for (int x = 0; x < 3; ++x)
        flux[(x + 1) * n + i] = 0.5 * jump * normal[x];
"""


class WaveOperator:
    """The right-hand side, for a state of shape (4, elements, nodes)."""

    def __init__(self, queue: cl.CommandQueue, mesh: Mesh, order: int) -> None:
        # One line for each operator. Its first call picks a recipe, builds it and verifies it.
        self.grad = facemass.operator("grad", queue, order=order)
        self.div = facemass.operator("div", queue, order=order)
        self.lift = facemass.operator("lift", queue, order=order)

        def upload(values: np.ndarray) -> cla.Array:
            return cla.to_device(queue, np.ascontiguousarray(values))

        self.metric = upload(mesh.metric)
        self.lift_factors = {
            "jac": upload(mesh.face_jacobian),
            "inv_jac": upload(1 / mesh.jacobian),
        }
        self.faces = [upload(values) for values in (mesh.inside, mesh.outside, mesh.normals)]
        self.flux = cla.empty(queue, (4, *mesh.inside.shape), np.float64)
        self.derivatives = cla.empty(queue, (4, *mesh.nodes.shape[1:]), np.float64)
        self.upwind = ElementwiseKernel(
            queue.context,
            "int *inside, int *outside, double *normals, double *state, double *flux, int nodes",
            UPWIND_FLUX.replace("face_nodes", str(mesh.inside.shape[-1])),
        )

    def __call__(self, state: cla.Array) -> cla.Array:
        # Slices are views at an offset. Operators read and write them in place, without blocking.
        self.div(state[1:], metric=self.metric, out=self.derivatives[0])
        self.grad(state[0], metric=self.metric, out=self.derivatives[1:])
        self.flux.add_event(self.upwind(*self.faces, state, self.flux, state[0].size))

        # One more leading axis lifts all four fields in one launch, with both Jacobians fused in.
        # The result comes from the memory pool of `state`.
        rate = self.lift(self.flux, **self.lift_factors, allocator=state.allocator)
        rate -= self.derivatives
        return rate


def initial_state(queue: cl.CommandQueue, mesh: Mesh) -> cla.Array:
    return cla.to_device(queue, exact(mesh.nodes, 0), MemoryPool(ImmediateAllocator(queue)))


def solve(
    queue: cl.CommandQueue, cubes: int, order: int, final_time: float
) -> tuple[Mesh, np.ndarray]:
    mesh = make_mesh(cubes, order)
    rhs, state = WaveOperator(queue, mesh, order), initial_state(queue, mesh)
    steps = int(np.ceil(final_time * cubes * (order + 1) ** 2 / 0.6))
    for _ in track(range(steps), f"{len(mesh.jacobian):,} tetrahedra", transient=True):
        # For a linear problem, this is the classical Runge-Kutta method.
        stage = state
        for divisor in (4, 3, 2, 1):
            stage = state.mul_add(1.0, rhs(stage), final_time / steps / divisor)
        state = stage
        state.finish()
    return mesh, state.get()


def l2_error(queue: cl.CommandQueue, mesh: Mesh, order: int, state: np.ndarray, t: float) -> float:
    # NumPy arrays in, a NumPy array out.
    error = state - exact(mesh.nodes, t)
    mass = facemass.operator("mass", queue, order=order)
    return float(np.sqrt(np.sum(error * mass(error, jac=mesh.jacobian))))


def time_rhs(queue: cl.CommandQueue, mesh: Mesh, order: int, calls: int = 20) -> float:
    """Wall-clock seconds for each right-hand side, over calls made back to back."""
    rhs, state = WaveOperator(queue, mesh, order), initial_state(queue, mesh)
    rhs(state).finish()
    start = time.perf_counter()
    for _ in range(calls):
        rhs(state)
    queue.finish()
    return (time.perf_counter() - start) / calls


def plot_slice(path: str, mesh: Mesh, pressure: np.ndarray, cubes: int) -> None:
    from matplotlib.figure import Figure

    height = max(1, cubes // 2) / cubes
    x, y, z = mesh.nodes
    in_plane = np.isclose(z, height)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(
        aspect=1, xlabel="x", ylabel="y", title=f"pressure at z = {height:.2f}"
    )
    figure.colorbar(axes.tricontourf(x[in_plane], y[in_plane], pressure[in_plane], levels=20))
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="A standing wave in a cube, by nodal DG.")
    parser.add_argument("--order", type=int, default=4)
    parser.add_argument("--cubes", type=int, default=4, help="along each edge")
    parser.add_argument("--final-time", type=float, default=0.5)
    parser.add_argument("--plot", metavar="FILE", help="draw a slice (needs matplotlib)")
    options = parser.parse_args()
    if min(options.order, options.cubes, options.final_time) <= 0:
        parser.error("the order, the cubes and the final time must be positive")

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    mesh, state = solve(queue, options.cubes, options.order, options.final_time)
    error = l2_error(queue, mesh, options.order, state, options.final_time)
    print(f"{len(mesh.jacobian):,} tetrahedra of order {options.order} on {queue.device.name}")
    print(f"L2 error at t = {options.final_time}: {error:.3e}")
    print(f"right-hand side: {1e3 * time_rhs(queue, mesh, options.order):.3f} ms")
    if options.plot:
        plot_slice(options.plot, mesh, state[0], options.cubes)


if __name__ == "__main__":
    main()
