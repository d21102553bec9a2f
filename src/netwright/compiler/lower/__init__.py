"""Proved lower bounds on the pieces, and so the units, of any network near a formula.

Samples choose lines, points and cells. Only enclosures enter a bound.
"""
