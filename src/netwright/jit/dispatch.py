"""Numba's own functions, with a cache that can be trusted.

Numba's cache trusts its files: a cut one raises, and a garbled one is run. It also writes the index
before the data, so that a failed write leaves an entry pointing at older code, and it sees changes
to the function's own source file only. So its files go through `cache`.
"""

import pickle
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types.misc import unliteral

from netwright.jit import cache
from netwright.jit.cache import Function


def compiled(function: Function, **options: Any) -> Function:
    """Compile on first call, with strict arithmetic, without the GIL, and cached on disk."""
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options)
    # Numba would compile a function again for each constant that a caller passes to it.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template(tuple(map(unliteral, args)), named)
    with suppress(RuntimeError, OSError, ValueError):  # no cache folder can be written to
        dispatcher._cache = _Cache(function, options)
    return cast(Function, dispatcher)


class _Notice(event.Listener):  # type: ignore[misc]
    """Keeps the notice up while a function of ours is compiled, with those that it calls.

    Numba holds its compiler's lock around these events, so they come from one thread at a time.
    """

    def __init__(self) -> None:
        self._outermost, self._shown = None, ExitStack()

    def on_start(self, started: Any) -> None:
        is_ours = isinstance(getattr(started.data["dispatcher"], "_cache", None), _Cache)
        if is_ours and self._outermost is None:
            self._shown.enter_context(cache.compiling())
            self._outermost = started.data

    def on_end(self, ended: Any) -> None:
        if ended.data is self._outermost:
            self._outermost = None
            self._shown.close()


event.register("numba:compile", _Notice())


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
        list(cache.dependencies(function, set()))

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # Two processes that add different signatures at once can pick the same data file.
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def _load_index(self) -> Any:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: Any) -> None:
        cache.write(Path(self._index_path), self._stamp, self._dump(overloads))

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        cache.write(Path(self._data_path(name)), self._stamp, self._dump(data))

    def _read(self, path: str) -> Any:
        if contents := cache.read(Path(path), self._stamp):
            with suppress(AttributeError, ImportError):  # if it names a class that has moved
                return pickle.loads(contents)  # noqa: S301 (it is trusted as the package's code is)
        return None

    @cached_property
    def _stamp(self) -> bytes:
        """Found on the first call, since the function may name globals that are defined later."""
        return cache.stamp_of(self._function, self._options)
