"""Keeping a deployed model: scoring it, and taking jobs out of it."""
