"""Approximation in plain floating point, and SIMD vectors. Nothing here proves a bound."""
