"""Write a file completely or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from netwright.errors import InputError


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
            raise IsADirectoryError(errno.EISDIR, "That names a folder")
        else:
            _replace(Path(os.path.realpath(path)), chunks)
    except FileNotFoundError:
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def check_writable(path: str, *, sparing: Iterable[str] = ()) -> None:
    """Before long work: refuse a `path` that cannot be written, or is among `sparing`."""
    target = Path(os.path.realpath(path))
    if any(target == Path(os.path.realpath(other)) for other in sparing):
        raise InputError(f"Cannot write {path}: this command also uses that file. Choose another.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it.")
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: it is a folder, or permission is denied.")


def _replace(target: Path, chunks: Iterable[bytes]) -> None:
    exists = target.exists()
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.parent / f".netwright-{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("xb") as stream:
            if exists:
                shutil.copymode(target, draft)
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
