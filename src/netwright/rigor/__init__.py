"""Arithmetic that proves: intervals, Taylor jets, Arb balls and bisection."""
