"""The gadgets. Each module offers `candidates`: the ways in which it can compute a node."""
