"""Files of machine code, which are never loaded when damaged or out of date.

Each file ends in a checksum of its name, its contents and all that went into the code. A file that
fails it, or cannot be read, counts as absent.
"""

import gc
import hashlib
import inspect
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import llvmlite
import numpy as np

from netwright.progress import steps

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_QUIET_SECONDS = 0.25


@contextmanager
def compiling() -> Iterator[None]:
    """Say on a terminal why the program waits. Workers leave the terminal to their parent."""
    from multiprocessing import parent_process

    with ExitStack() as stack:
        if gc.isenabled():  # Numba makes millions of objects, and nearly all of them stay in use
            gc.disable()
            stack.callback(gc.enable)
        if sys.stderr and sys.stderr.isatty() and not parent_process():
            show = stack.enter_context(steps(delay=_QUIET_SECONDS))
            show("compiling a kernel, which later runs will find in the cache")
        yield


def read(path: Path, stamp: bytes) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        contents, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if checksum == _checksum(path, stamp, contents):
            return contents
    return None


def write(path: Path, stamp: bytes, contents: bytes) -> None:
    """Replace a file at once, so that no other process reads a part of it."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(contents + _checksum(path, stamp, contents))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, stamp: bytes, contents: bytes) -> bytes:
    return hashlib.sha256(stamp + os.fsencode(path.name) + contents).digest()


def folder_for(function: FunctionType) -> Path | None:
    """The first of the places for a function's code that can be written to, in Numba's order."""
    home = Path(inspect.getfile(function)).absolute().parent
    own = f"{home.name}_{hashlib.sha256(os.fsencode(home)).hexdigest()[:16]}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    places = [Path(chosen, own)] if chosen else []
    for place in (*places, home / "__pycache__", Path(users, "numba", own)):
        with suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            if os.access(place, os.W_OK):
                return place
    return None


def stamp_of(function: FunctionType, *options: object) -> bytes:
    """A digest of all that goes into a function's code."""
    numba = find_spec("numba")  # which is not imported for the sake of its version
    assert numba is not None
    assert numba.origin is not None
    tools = [
        Path(numba.origin).with_name("_version.py"),
        *sorted(Path(__file__).parent.glob("*.py")),
    ]
    parts = [repr((llvmlite.__version__, np.__version__, options)).encode()]
    parts += [source_digest(str(path)) for path in tools]
    return hashlib.sha256(b"".join([*parts, *dependencies(function, set())])).digest()


def dependencies(function: FunctionType, seen: set[FunctionType]) -> Iterator[bytes]:
    """The source files and the constants that Numba builds into the code of `function`."""
    seen.add(function)
    yield source_digest(inspect.getfile(function))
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
            called = inspect.unwrap(value)  # the Python function of a kernel or an intrinsic
            ours = isinstance(called, FunctionType) and called.__module__.startswith(package)
            if ours and called not in seen:
                yield from dependencies(called, seen)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


@cache
def source_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
