"""An old path, until its importers have moved."""

from netwright.rigor.matrices import frobenius_norm, spectral_norm

__all__ = ["frobenius_norm", "spectral_norm"]
