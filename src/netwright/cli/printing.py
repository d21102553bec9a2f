"""Numbers as the commands print them."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def rounded_up(bound: float) -> str:
    """An upper bound to four digits, still an upper bound."""
    return f"{float(Context(4, ROUND_CEILING).plus(Decimal(bound))):.4g}"


def rounded_down(bound: float) -> str:
    return f"{float(Context(4, ROUND_FLOOR).plus(Decimal(bound))):.4g}"
