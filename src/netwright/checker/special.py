"""Special functions: error, gamma, Lambert's and Bessel's."""

from collections.abc import Callable

from .taylor import Function

FAMILIES: dict[str, Callable[..., Function]] = {}
