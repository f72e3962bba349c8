"""Choosing kernels and tiles from shapes, and describing their calls. Nothing here imports Numba."""
