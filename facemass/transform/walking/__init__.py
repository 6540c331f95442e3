"""A work-item for each element, with a baked matrix and a loop over the nodes."""
