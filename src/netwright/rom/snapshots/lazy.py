"""Arrays too large to hold, as views that are rearranged unread and then read in blocks."""

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.arrays import Bools, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Block, Reader, reader

MOST_HELD = 2**24  # values. It does not depend on the machine, since the model depends on it.
_BLOCK = 2**21  # values read at once, unless a chunk is larger
_CHUNK_COPIES = 3  # as stored, decoded and delivered


def is_large(shapes: Iterable[Sequence[int]]) -> bool:
    return sum(map(math.prod, shapes)) > MOST_HELD


def memory_limit() -> int:
    """Bytes: the machine's memory or `ulimit -v`, whichever is less; on Windows 1 TiB."""
    if sys.platform == "win32":
        return 2**40
    import resource

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return physical if cap == resource.RLIM_INFINITY else min(physical, cap)


def check_memory(size: int, subject: str, remedy: str) -> None:
    """Refuse to allocate `size` bytes if the machine has fewer. `subject` ends in its verb."""
    if size > (memory := memory_limit()):
        raise InputError(
            f"{subject} {size / 2**30:,.1f} GiB, and there is room for {memory / 2**30:,.1f} GiB; "
            f"{remedy}"
        )


@dataclass(frozen=True)
class Source:
    """An array as it is stored, the last axis running fastest."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # what can only be read whole
    itemsize: int
    opened: Callable[[], AbstractContextManager[Reader]]


@dataclass(frozen=True)
class Lazy:
    """A view of a source. Each of its axes runs over a group of the source's, or over none."""

    source: Source
    groups: tuple[tuple[int, ...], ...]
    fixed: tuple[tuple[int, int], ...] = ()  # the source's other axes, with an index on each

    @staticmethod
    def of(source: Source, *, is_reversed: bool = False) -> "Lazy":
        groups = tuple((k,) for k in range(len(source.shape)))
        return Lazy(source, groups[::-1] if is_reversed else groups)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.source.shape[k] for k in group) for group in self.groups)

    def regrouped(self, groups: Iterable[Iterable[int]]) -> "Lazy":
        """Transpose, and merge each group of axes into one."""
        merged = tuple(tuple(k for axis in group for k in self.groups[axis]) for group in groups)
        return replace(self, groups=merged)

    def take(self, index: int, axis: int) -> "Lazy":
        (stored,), others = self.groups[axis], self.groups[:axis] + self.groups[axis + 1 :]
        return Lazy(self.source, others, (*self.fixed, (stored, index)))

    def parts(self, is_wanted: Bools) -> Iterator[tuple[list[Ints], Any]]:
        """Small arrays with their indices along the view's axes, each chunk being read once.

        They cover at least the places on the first axis that are wanted.
        """
        order = [k for group in self.groups for k in group] + [k for k, _ in self.fixed]
        with self.source.opened() as read:
            for block in self._blocks(is_wanted):
                values = read(block)
                for part in _cut(block, (1,) * len(block), _BLOCK):
                    indices = [self._indices(part, group) for group in self.groups]
                    within = zip(part, block, strict=True)
                    inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in within)
                    yield indices, values[inner].transpose(order).reshape([*map(len, indices)])
                del values

    def _blocks(self, is_wanted: Bools) -> list[Block]:
        """Whole chunks, in the order of storage; in small lots where that spares most of them."""
        fixed, source = dict(self.fixed), self.source
        size = source.itemsize * math.prod(map(min, source.chunks, source.shape))
        check_memory(
            _CHUNK_COPIES * size,
            "its chunks can only be read whole, and reading one takes",
            "store it in chunks of some megabytes",
        )
        whole = tuple(
            slice(fixed[k], fixed[k] + 1) if k in fixed else slice(0, length)
            for k, length in enumerate(source.shape)
        )
        for size in (_BLOCK // 16, _BLOCK)[int(is_wanted.all()) :]:
            blocks = list(_cut(whole, source.chunks, size))
            needed = [b for b in blocks if is_wanted[self._indices(b, self.groups[0])].any()]
            if 3 * len(needed) < len(blocks):
                break
        return needed

    def _indices(self, block: Block, group: tuple[int, ...]) -> Ints:
        index = np.zeros(1, np.int64)
        for k in group:
            along = np.arange(block[k].start, block[k].stop)
            index = np.add.outer(index * self.source.shape[k], along).ravel()
        return index


def _cut(whole: Block, chunks: Sequence[int], size: int) -> Iterator[Block]:
    lengths = [axis.stop - axis.start for axis in whole]
    steps = [max(min(chunk, length), 1) for chunk, length in zip(chunks, lengths, strict=True)]
    for k in reversed(range(len(steps))):
        steps[k] = max(min(steps[k] * max(size // math.prod(steps), 1), lengths[k]), 1)
    return itertools.product(*(
        [slice(start, min(start + step, axis.stop)) for start in range(axis.start, axis.stop, step)]
        for axis, step in zip(whole, steps, strict=True)
    ))  # fmt: skip


def already_open(read: Reader) -> Callable[[], AbstractContextManager[Reader]]:
    return lambda: nullcontext(read)


def is_sliceable(array: Any) -> bool:
    """Recognise the numeric arrays of NumPy, xarray, Dask, Zarr, h5py and netCDF4."""
    is_known = isinstance(array, np.ndarray | np.ma.MaskedArray) or any(
        hasattr(type(array), name) for name in ("chunks", "chunking")
    )
    return is_known and getattr(getattr(array, "dtype", None), "kind", "O") in "biufc"


def as_lazy(array: Any) -> Lazy:
    """View an array that `is_sliceable`."""
    is_reversed = isinstance(array, np.ndarray) and np.isfortran(array)
    array = array.T if is_reversed else array
    source = Source(
        array.shape, chunks_of(array), array.dtype.itemsize, already_open(reader(array))
    )
    return Lazy.of(source, is_reversed=is_reversed)


def chunks_of(array: Any) -> tuple[int, ...]:
    """Give the shape of what can only be read whole."""
    chunks = array.chunking() if hasattr(array, "chunking") else getattr(array, "chunks", None)
    if chunks is None and hasattr(array, "encoding"):
        preferred = array.encoding.get("preferred_chunks", {})
        chunks = [preferred.get(dim, 1) for dim in array.dims]
    is_hdf5 = hasattr(type(array), "fillvalue")
    if is_hdf5 and chunks and is_large([chunks]) and not array.id.get_create_plist().get_nfilters():
        chunks = None  # a part of an uncompressed chunk can be read
    if chunks is None or isinstance(chunks, str):
        return (1,) * len(array.shape)
    return tuple(int(np.max(chunk)) for chunk in chunks)  # Dask lists every chunk's length
