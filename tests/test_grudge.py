"""The adapter gives the stock context's results."""

import numpy as np
import pytest
from helpers import assert_close
from pyopencl.tools import ImmediateAllocator, MemoryPool

import facemass

pytest.importorskip("grudge", reason="needs grudge, which is installed by hand")

from grudge import op
from grudge.array_context import PyOpenCLArrayContext
from grudge.discretization import make_discretization_collection
from grudge.dof_desc import BoundaryDomainTag
from meshmode.discretization import Discretization
from meshmode.discretization.connection import make_same_mesh_connection
from meshmode.discretization.poly_element import QuadratureSimplexGroupFactory
from meshmode.mesh import BTAG_NONE
from meshmode.mesh.generation import generate_regular_rect_mesh

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def results(context_class, queue, dtype):
    actx = context_class(queue, allocator=MemoryPool(ImmediateAllocator(queue))).clone()
    mesh = generate_regular_rect_mesh(a=(0, 0), b=(1, 1), nelements_per_axis=(3, 2))
    dcoll = make_discretization_collection(actx, mesh, order=2)
    x, y = actx.thaw(dcoll.nodes())
    u = x * x * y + (1j * y if dtype == np.complex128 else y)
    u = type(u)(actx, (u[0].astype(dtype),))

    volume = dcoll.discr_from_dd("vol")
    finer = Discretization(actx, mesh, QuadratureSimplexGroupFactory(4))
    resample = make_same_mesh_connection(actx, finer, volume)
    gradient = op.local_grad(dcoll, u)
    fields = [
        gradient[1],  # It lies at an offset.
        op.mass(dcoll, gradient[1]),
        op.inverse_mass(dcoll, op.weak_local_div(dcoll, gradient)),
        op.weak_local_d_dx(dcoll, 0, u),
        op.face_mass(dcoll, op.project(dcoll, "vol", "all_faces", u)),
        op.interior_trace_pairs(dcoll, u)[0].ext,
        op.project(dcoll, "vol", dd := BoundaryDomainTag(BTAG_NONE), u),
        op.project(dcoll, dd, "all_faces", op.project(dcoll, "vol", dd, u)),
        resample(u),
        dcoll.connection_from_dds("vol", "all_faces")(u, _force_no_merged_batches=True),
    ]
    return actx, [field[0] for field in fields]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
def test_results_and_types_are_the_stock_ones(queue, dtype):
    (actx, ours), (stock, theirs) = (
        results(context, queue, dtype)
        for context in (facemass.grudge.ArrayContext, PyOpenCLArrayContext)
    )
    for got, expected in zip(ours, theirs, strict=True):
        assert (type(got), got.dtype, got.tags) == (type(expected), expected.dtype, expected.tags)
        assert_close(actx.to_numpy(got), stock.to_numpy(expected))

    summary = actx.summary()
    handed_back = [what for what in summary.handed_back if what.startswith(("einsum", "resample"))]
    assert "einsum ij,ej->ei" in str(summary)
    if dtype == np.float64:
        assert not handed_back and "resample_by_mat" in summary.handled
    if dtype == np.complex128:
        assert any("real arrays" in what for what in handed_back)
