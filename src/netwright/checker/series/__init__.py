"""Functions of one argument that are given by their coefficients in a basis."""
