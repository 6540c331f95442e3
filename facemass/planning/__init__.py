"""Turns a graph of whole-array operations into few launches.

arrays -> cuts -> fusion (places, terms) -> partition -> fused or generic kernels -> program
"""
