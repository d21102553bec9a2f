"""Approximation in plain floating point. Nothing here proves a bound."""
