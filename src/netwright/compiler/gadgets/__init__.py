"""The gadgets. Each comes with `candidates`: the ways in which it can compute a node."""
