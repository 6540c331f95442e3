"""Finds recipes: strategies list candidates, and one cost model ranks them by their counts."""
