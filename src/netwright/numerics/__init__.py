"""Approximation in plain floating point. Nothing here is proved, and nothing above is imported."""
