"""Numba kernels. They know pointers, sizes and strides, nothing of graphs or files, and they check nothing."""
