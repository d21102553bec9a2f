"""Proved bounds on a network's units, found one layer after another.

Arrays have a row for each cell, a box of inputs, and a column for each unit.
"""
