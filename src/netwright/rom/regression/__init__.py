"""From parameters to coefficients, by kernels or splines, and what each misses between samples."""
