"""Matplotlib figures, by the kind of result that they show."""
