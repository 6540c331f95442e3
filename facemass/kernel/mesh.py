"""A mesh to time kernels on, so that they gather their neighbours as a solver would."""

from itertools import permutations

import numpy as np

from facemass.kernel.topology import TOPOLOGIES


def box_cells(shape: str, boxes: int) -> np.ndarray:
    """(cells, vertices) of boxes^dim cubes in lexicographic order, each a cell or dim! simplices.

    Vertex numbers are flat indices into a grid of shape (boxes + 1,) * dim.
    """
    topology = TOPOLOGIES[shape]
    dim = topology.dim
    strides = (boxes + 1) ** np.arange(dim)[::-1]
    if topology.simplex:
        # One simplex for each way to walk the edges from a corner to the opposite one.
        in_cube = np.array([np.cumsum([0, *steps]) for steps in permutations(strides)])
    else:
        in_cube = (topology.corners @ strides)[None]
    origins = strides @ np.indices((boxes,) * dim).reshape(dim, boxes**dim)
    return (origins[:, None, None] + in_cube).reshape(-1, in_cube.shape[1])
