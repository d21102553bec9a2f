"""Polylines, and the fewest links that pass through a tube."""
