"""Numba kernels on plain arrays, and the one thread driver."""
