"""Regression on tables; knows nothing of jobs."""
