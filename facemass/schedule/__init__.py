"""How a kernel is computed, as plain data: the steps of a recipe, and the schedule they fill in."""
