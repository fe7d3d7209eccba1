"""Plots and the HTML report, from finished results."""
