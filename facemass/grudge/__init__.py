"""Drop-in replacements for grudge's array contexts."""

from facemass.grudge.eager import ArrayContext, MPIArrayContext
from facemass.grudge.lazy import LazyArrayContext, MPILazyArrayContext

__all__ = ["ArrayContext", "LazyArrayContext", "MPIArrayContext", "MPILazyArrayContext"]
