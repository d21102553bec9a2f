"""Write a file completely or not at all, and never over an input."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from netwright.errors import InputError

_OPEN_FILES = "/proc/self/fd"

_spared: ContextVar[list[os.stat_result] | None] = ContextVar("spared", default=None)


def write_atomically(path: str | os.PathLike[str], chunks: Iterable[bytes]) -> None:
    """Put `chunks` at `path`; on any failure, whatever was there is still there.

    A new file gets the usual permissions, a replaced one keeps its own, and a symbolic link
    is written through.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # a pipe or a device cannot be replaced
                stream.writelines(chunks)
        elif os.fspath(path).endswith(os.sep):
            raise IsADirectoryError(errno.EISDIR, "that names a folder")
        else:
            _check_spared(path)
            _replace(Path(os.path.realpath(path)), chunks)
    except FileNotFoundError:
        raise InputError(f"cannot write {path}: its folder does not exist; create it") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def sparing(inputs: Iterable[str | int]) -> Iterator[None]:
    """Within this block, refuse to replace any of these files, or a file inside these folders.

    Each is a path or a descriptor. One that does not exist is passed over.
    """
    token = _spared.set(list(_spared.get() or ()))
    try:
        for each in inputs:
            spare(each)
        yield
    finally:
        _spared.reset(token)


def spare(file: str | int | Path) -> None:
    """Add a file that an input refers to, if this is within `sparing`."""
    if (spared := _spared.get()) is not None:
        with suppress(OSError, ValueError):
            spared.append(os.stat(file))


def check_writable(path: str | os.PathLike[str]) -> None:
    """Before long work: refuse a `path` that cannot be written, or is spared."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return  # a pipe or a device
    _check_spared(path)
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist; create it")
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: it is a folder, or permission is denied")


def _check_spared(path: str | os.PathLike[str]) -> None:
    if os.path.exists(path):
        target = Path(os.path.realpath(path))
        places = [place.stat() for place in (target, *target.parents)]
        if any(os.path.samestat(a, b) for a in places for b in _spared.get() or ()):
            raise InputError(
                f"cannot write {path}: this command also uses that file; choose another"
            )


def _replace(target: Path, chunks: Iterable[bytes]) -> None:
    exists = target.exists()
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.parent / f".netwright-{secrets.token_hex(8)}.tmp"
    try:
        with _created(draft, stat.S_IMODE(target.stat().st_mode) if exists else 0o666) as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        if exists:
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _created(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Where the system allows, the file gets its name last, so that a kill leaves nothing."""
    try:
        os.stat(_OPEN_FILES)
        nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    except (AttributeError, OSError):
        with open(path, "xb", opener=partial(os.open, mode=mode)) as stream:
            yield stream
        return
    with open(nameless, "wb") as stream:
        yield stream
        # The unused descriptor makes Python call linkat, which can follow that link.
        os.link(f"{_OPEN_FILES}/{nameless}", path, src_dir_fd=nameless)
