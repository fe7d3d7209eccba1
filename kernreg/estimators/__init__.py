"""Regression on tables, and the model file; knows nothing of jobs."""
