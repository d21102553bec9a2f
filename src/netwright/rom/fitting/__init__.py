"""Finding a reduced model from snapshots alone."""
