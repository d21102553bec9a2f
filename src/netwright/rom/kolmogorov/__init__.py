"""Kolmogorov N-widths: the least error that any linear model with N modes can have."""
