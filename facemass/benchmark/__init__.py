"""Timing kernels against the roofline and against other libraries."""
