"""A kernel as a graph of loads, pointwise work, matrix products and stores."""
