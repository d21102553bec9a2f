"""A piecewise-linear network as a mixed-integer linear program."""
