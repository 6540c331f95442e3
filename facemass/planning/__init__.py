"""Turns a graph of whole-array operations into few launches.

arrays -> boundaries, zeros, hoisting, fields -> cuts -> fusion (places, terms) -> partition (parts)
-> kernels -> program
"""
