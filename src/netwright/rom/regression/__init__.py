"""From parameters to reduced coefficients, by Gaussian-process regression."""
