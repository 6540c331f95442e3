"""Drop-in replacements for grudge's array contexts."""

from facemass.grudge.eager import ArrayContext, MPIArrayContext

__all__ = ["ArrayContext", "MPIArrayContext"]
