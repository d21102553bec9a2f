"""Smooth functions of several variables as Chebyshev series of low rank."""
