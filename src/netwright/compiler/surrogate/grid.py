"""Chebyshev points, until their last importer reads them from `numerics.chebyshev`."""

from netwright.numerics.chebyshev import nodes_of, transform

__all__ = ["nodes_of", "transform"]
