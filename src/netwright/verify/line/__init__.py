"""A piecewise linear network along one line, in exact arithmetic."""
