"""How this package compiles a function with Numba, and keeps the machine code on disk.

Numba's own cache trusts its files: a cut one raises, and a garbled one is run. It also writes the
index before the data, so that a failed write leaves an entry pointing at older code, and it sees
changes to the function's own source file only. Here each file ends in a checksum of its contents
and of all that went into the code. A file that fails it, or cannot be read, counts as absent.
"""

import hashlib
import inspect
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def compiled(function: Function, **options: Any) -> Function:
    """Compile on first call, with strict arithmetic, without the GIL, and cached on disk."""
    dispatcher = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError, OSError, ValueError):  # no cache folder can be written to
        dispatcher._cache = _Cache(function, options)
    return cast(Function, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, function, options
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # the code is compiled, and the next run will compile it again
            super().save_overload(sig, data)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's index, and a data file for each signature, which repeats its key."""

    def __init__(self, folder: str, stem: str, function: Any, options: dict[str, Any]) -> None:
        super().__init__(folder, stem, source_stamp=None)
        self._function, self._options = function, options
        # Hash the sources as they were imported, in case the package is upgraded while it runs.
        list(_dependencies(function, set()))

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # Two processes that add different signatures at once can pick the same data file.
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def _load_index(self) -> Any:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: Any) -> None:
        self._write(self._index_path, overloads)

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        self._write(self._data_path(name), data)

    def _read(self, path: str) -> Any:
        try:
            stored = Path(path).read_bytes()
            contents, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if checksum == self._checksum(path, contents):
                return pickle.loads(contents)  # noqa: S301 (it is trusted as the package's code is)
        except (OSError, AttributeError, ImportError):  # the last two, if it names a moved class
            pass
        return None

    def _write(self, path: str, value: Any) -> None:
        contents = self._dump(value)
        with self._open_for_write(path) as file:
            file.write(contents + self._checksum(path, contents))

    def _checksum(self, path: str, contents: bytes) -> bytes:
        return hashlib.sha256(self._stamp + os.fsencode(Path(path).name) + contents).digest()

    @cached_property
    def _stamp(self) -> bytes:
        """Found on the first call, since the function may name globals that are defined later."""
        tools = numba.__version__, llvmlite.__version__, np.__version__, self._options
        parts = [repr(tools).encode(), *_dependencies(self._function, set())]
        return hashlib.sha256(b"".join(parts)).digest()


def _dependencies(function: FunctionType, seen: set[FunctionType]) -> Iterator[bytes]:
    """The source files and the constants that Numba builds into the code of `function`."""
    seen.add(function)
    yield _source(inspect.getfile(function))
    package = function.__module__.partition(".")[0]
    names = list(_global_names(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [m for m in values if isinstance(m, ModuleType) and m.__name__.startswith(package)]
    for value in values + [vars(module).get(name) for module in modules for name in names]:
        if isinstance(value, np.ndarray | np.generic):
            yield value.tobytes()
        elif isinstance(value, int | float | str | tuple | np.ufunc):
            yield repr(value).encode()
        elif isinstance(value, type) and issubclass(value, tuple):
            yield repr(getattr(value, "_fields", ())).encode()
        elif callable(value):
            called = inspect.unwrap(value)  # the Python function of a dispatcher or an intrinsic
            ours = isinstance(called, FunctionType) and called.__module__.startswith(package)
            if ours and called not in seen:
                yield from _dependencies(called, seen)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


@cache
def _source(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
