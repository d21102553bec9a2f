"""Snapshots of a solver: the one value that fitting takes, from arrays or from files."""
