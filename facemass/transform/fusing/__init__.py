"""Schedules a whole graph as one launch: sweeps and regions over a tile of elements."""
