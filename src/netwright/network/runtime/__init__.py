"""Evaluation of a network on batches of points."""
