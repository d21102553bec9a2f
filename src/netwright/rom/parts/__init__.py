"""The terms that a fitted model adds up, each a function of the reduced coefficients."""
