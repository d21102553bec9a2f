"""Bounds written to four digits, so that they stay bounds. Nothing here loads NumPy."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def rounded_up(bound: float) -> str:
    """An upper bound to four digits, still an upper bound."""
    return f"{float(Context(4, ROUND_CEILING).plus(Decimal(bound))):.4g}"


def rounded_down(bound: float) -> str:
    """A lower bound to four digits, still a lower bound."""
    return f"{float(Context(4, ROUND_FLOOR).plus(Decimal(bound))):.4g}"
