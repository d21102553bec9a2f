"""Files that are compressed with gzip, as VNN-COMP ships its networks and properties."""

import gzip
import io
import zlib

from netwright.errors import InputError

_BLOCK = 2**24


def unpacked(data: bytes, most: int) -> bytes:
    """`data` itself, or its contents if it is compressed, cut off soon after `most` bytes."""
    if not data.startswith(b"\x1f\x8b"):
        return data
    blocks, size = [], 0
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while size <= most and (block := stream.read(_BLOCK)):
                blocks.append(block)
                size += len(block)
    except (OSError, EOFError, zlib.error):
        raise InputError("its gzip compression is damaged or cut short; copy it again") from None
    return b"".join(blocks)
