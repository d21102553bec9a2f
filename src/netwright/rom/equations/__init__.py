"""Reduced models built from a known equation, with no snapshots."""
