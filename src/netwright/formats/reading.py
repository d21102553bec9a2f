"""Read a user's file within a limit on its size, and name it in whatever goes wrong."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from netwright.errors import InputError, naming

_GZIP_START = b"\x1f\x8b"
_BLOCK = 2**20


@contextmanager
def blamed_on(path: str | os.PathLike[str], failure: str = "") -> Iterator[None]:
    """Put the file's name before an error, and before that a `failure` such as "cannot load"."""
    try:
        with naming(f"{failure} {path}" if failure else str(path)):
            yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def read_limited(path: str | os.PathLike[str], most: int, remedy: str) -> bytes:
    """The contents of a file or a pipe, unpacked if they are compressed with gzip.

    More than `most` bytes are refused, packed or unpacked, without reading the rest.
    """

    def check(size: int) -> None:
        if size > most:
            limit = f"{most / 2**30:.0f} GiB" if most >= 2**30 else f"{most >> 20} MiB"
            raise InputError(f"it is larger than the limit of {limit}; {remedy}")

    def contents(stream: io.BufferedIOBase, size: int) -> bytes:
        check(size)
        blocks = [stream.read(size)]  # in one piece if its size is known, which spares a copy
        while block := stream.read(_BLOCK):
            check(size := size + len(block))
            blocks.append(block)
        return b"".join(blocks)

    with open(path, "rb") as file:
        data = contents(file, os.fstat(file.fileno()).st_size)
    if not data.startswith(_GZIP_START):
        return data
    try:
        return contents(gzip.GzipFile(fileobj=io.BytesIO(data)), 0)
    except (OSError, EOFError, zlib.error):
        raise InputError("its gzip compression is damaged or cut short; copy it again") from None
