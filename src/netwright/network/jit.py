"""How this package compiles a function with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compile on first call, with strict arithmetic, without the GIL, and cached on disk."""
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True, **options))
    except RuntimeError:  # neither the package nor any cache folder can be written to
        return cast(Function, numba.njit(function, nogil=True, **options))
