"""Kernels whose machine code needs nothing but the C library, and so is loaded without Numba.

They allocate nothing, define no inner functions, and divide by zero as NumPy does. Their arguments
are integers, floats, None, C-contiguous arrays and named tuples of these, which are passed as one
array of 64-bit words. They return an integer or nothing, and run without the GIL.

Where a function tests whether an argument is None, and tests nothing else, only one branch is
compiled.
"""

import ctypes
import hashlib
import inspect
import struct
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, update_wrapper
from typing import Any, cast

import numpy as np

from netwright.jit import cache, machine
from netwright.jit.cache import Function

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64))


def standalone(function: Function) -> Function:
    """Compile on the first call with each kind of arguments, with strict arithmetic."""
    return cast(Function, _Kernel(function))


def bound(kernel: Any, *first: Any) -> Callable[..., int]:
    """A standalone kernel with its first arguments given, which spares each call their packing."""
    head: list[int] = []
    kinds = _flatten(first, head)

    def call(*rest: Any, _kept_alive: object = first) -> int:
        words = head.copy()
        return int(kernel.run(kinds + _flatten(rest, words), words))

    return call


def subroutine(function: Function, **flags: Any) -> Function:
    """A function for standalone kernels to call, which is inlined only with `forceinline=True`.

    The other flag is Numba's `fastmath`.
    """
    return cast(Function, _Subroutine(function, flags))


def intrinsic(typer: Callable[..., Any]) -> Any:
    """As `numba.extending.intrinsic`, but Numba is not imported until a caller is compiled."""
    return _Intrinsic(typer)


class _Wrapper:
    __wrapped__: Any

    def __init__(self, function: Any) -> None:
        update_wrapper(self, function)
        # Hash the source as it was imported, in case the package is upgraded while it runs.
        cache.source_digest(inspect.getfile(function))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"only compiled code can call {self.__wrapped__.__name__}")


class _Intrinsic(_Wrapper):
    @cached_property
    def _numba_type_(self) -> Any:
        from netwright.jit.lowering import intrinsic_type

        return intrinsic_type(self.__wrapped__)


class _Subroutine(_Wrapper):
    def __init__(self, function: Any, flags: dict[str, Any]) -> None:
        super().__init__(function)
        self._flags = flags

    @cached_property
    def _numba_type_(self) -> Any:
        from netwright.jit.lowering import subroutine_type

        return subroutine_type(self.__wrapped__, self._flags)


class _Kernel(_Wrapper):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._loaded: dict[Hashable, Any] = {}

    def __call__(self, *arguments: Any) -> int:
        words: list[int] = []
        return self.run(_flatten(arguments, words), words)

    def run(self, kinds: tuple[Any, ...], words: list[int]) -> int:
        if (run := self._loaded.get(kinds)) is None:
            run = self._loaded.setdefault(kinds, machine.loaded(self._code(kinds), _PROTOTYPE))
        result = ctypes.c_int64()
        if run(struct.pack(f"{len(words)}q", *words), result):
            raise RuntimeError(f"the kernel {self.__wrapped__.__name__} raised an exception")
        return result.value

    def _code(self, kinds: tuple[Any, ...]) -> bytes:
        function, target = self.__wrapped__, repr((kinds, machine.host(), machine.system()))
        name = f"{function.__module__}.{function.__name__}"
        name += f"-{hashlib.sha256(target.encode()).hexdigest()[:16]}.code"
        folder, stamp = cache.folder_for(function), cache.stamp_of(function, target)
        if folder and (code := cache.read(folder / name, stamp)):
            return code
        from netwright.jit.lowering import object_code

        code = bytes(object_code(function, kinds))
        if folder:
            with suppress(OSError):  # the next run will compile it again
                cache.write(folder / name, stamp, code)
        return code


def _flatten(values: tuple[Any, ...], words: list[int]) -> tuple[Any, ...]:
    """Append the values to `words`, and return the kind of each.

    An array is its address and its shape, and its kind is its dtype and number of axes. The kind of
    a named tuple is the names and the kinds of its fields, and that of a number is its class.
    """
    kinds: list[Any] = []
    for value in values:
        if isinstance(value, np.ndarray):
            if not (value.flags.c_contiguous and value.flags.aligned):
                raise TypeError("a kernel takes only aligned C-contiguous arrays")
            words += value.ctypes.data, *value.shape
            kinds.append((value.dtype, value.ndim))
        elif isinstance(value, tuple):
            kinds.append((cast(Any, value)._fields, _flatten(value, words)))
        elif isinstance(value, float):
            words += struct.unpack("q", struct.pack("d", value))
            kinds.append(float)
        elif value is None:
            kinds.append(None)
        else:
            words.append(value)
            kinds.append(int)
    return tuple(kinds)
