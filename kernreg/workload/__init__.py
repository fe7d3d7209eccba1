"""Whole workloads: their analysis, and synthetic ones."""
