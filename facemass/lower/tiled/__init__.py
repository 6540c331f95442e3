"""Pipelines in which tiles of elements pass through local memory."""
