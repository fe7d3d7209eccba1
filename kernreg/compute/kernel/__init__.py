"""Kernel regression: distances, kernels, criteria, leave-one-out and the trend."""
