"""Pipelines that take one product straight from global memory to registers."""
