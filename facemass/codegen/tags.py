"""What lowering records on a loopy program and its statements."""

from dataclasses import dataclass

from pytools.tag import Tag, UniqueTag

from facemass.dialect import OPENCL, Dialect


@dataclass(frozen=True)
class HasTensorCores(UniqueTag):
    """On a kernel bound for a device that has `mma.sync`."""

    wide: bool  # FP64 has instructions with a side of 16
    warpgroups: bool  # It has `wgmma` too.
    dialect: Dialect = OPENCL


@dataclass(frozen=True)
class Note(Tag):
    """On a kernel that differs from what its recipe says."""

    text: str


@dataclass(frozen=True)
class Dispatch(UniqueTag):
    """On a kernel whose work-groups each take a tile of elements at a time."""

    elements: int
    groups_per_unit: int | None  # set if the groups loop over tiles
    registers: int | None = None  # the most that a work-item may have
    alignment: int = 1  # in bytes, that the arrays must start at


@dataclass(frozen=True)
class Scratch(UniqueTag):
    """On a temporary in global memory, of which each work-group has a part to itself."""

    length: int  # of a part
