"""Networks built by hand from mathematics, each with its bound, and an algebra to join them."""

from netwright.circuit.algebra import add, compose, pad, side_by_side
from netwright.constructions.classic import (
    infinity_norm,
    interpolant,
    maximum,
    polynomial,
    product,
    quotient,
    sawtooth,
    square,
)
from netwright.constructions.sobolev_space import sobolev

__all__ = [
    "add",
    "compose",
    "infinity_norm",
    "interpolant",
    "maximum",
    "pad",
    "polynomial",
    "product",
    "quotient",
    "sawtooth",
    "side_by_side",
    "sobolev",
    "square",
]
