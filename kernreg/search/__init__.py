"""Minimisation within bounds; knows nothing of data."""
