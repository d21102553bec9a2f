"""The lazy array that every reader gives: it is rearranged unread, then read whole or in blocks.

It follows NumPy's protocols for duck arrays, so xarray selects, transposes and stacks it by the
names of its dimensions without reading it. xarray's own lazy arrays are loaded to be stacked,
unless Dask holds them. Arrays and files without such names never import xarray.
"""

import itertools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.arrays import Bools, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Array, Block, Reader, absent_chunks, reader

MOST_HELD = 2**24  # values. It does not depend on the machine, since the model depends on it.
_BLOCK = 2**21  # values read at once, unless a chunk is larger
_RUN = 2**18  # bytes read at once from a stream, since an archive copies them
_CHUNK_COPIES = 3  # as stored, decoded and delivered


def is_large(shapes: Iterable[Sequence[int]]) -> bool:
    return sum(map(math.prod, shapes)) > MOST_HELD


def memory_limit() -> int:
    """Bytes: the least of the machine's memory, a container's and `ulimit -v`; on Windows 1 TiB."""
    if sys.platform == "win32":
        return 2**40
    import resource

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(physical, physical if cap == resource.RLIM_INFINITY else cap, *cgroup_limits())


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits on memory of this process's control group and of those above it, in bytes.

    A container sees its own group as the topmost. A batch job's group lies further down.
    """
    groups = {"": "/", "memory": "/"}  # by controller, which version 2 leaves unnamed
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such group, or no limit: "max"
                yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())


def check_memory(size: int, subject: str, remedy: str) -> None:
    """Refuse to allocate `size` bytes if the machine has fewer. `subject` ends in its verb."""
    if size > (memory := memory_limit()):
        raise InputError(
            f"{subject} {size / 2**30:,.1f} GiB, and there is room for {memory / 2**30:,.1f} GiB; "
            f"{remedy}"
        )


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an array that would not fit in memory as float64."""
    check_memory(
        8 * math.prod(map(int, shape)),
        f"it declares an array of shape {shape}, which takes",
        "save fewer snapshots or a coarser grid",
    )


@dataclass(frozen=True)
class Source:
    """An array as it is stored, the last axis running fastest."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # what can only be read whole
    dtype: Any  # before it is decoded
    opened: Callable[[], AbstractContextManager[Reader]]
    has_parts: bool = True  # if not, it is read once and held, however large
    absent_chunks: Callable[[], int] = int  # counts those that a Zarr store reads as zeros


@dataclass(frozen=True)
class Lazy:
    """A view of a source. Each of its axes runs over a group of the source's, or over none."""

    source: Source
    groups: tuple[tuple[int, ...], ...]
    fixed: tuple[tuple[int, int], ...] = ()  # the source's other axes, with an index on each
    moves: tuple[tuple[int, Ints], ...] = ()  # axes of the source, and where their indices go

    @staticmethod
    def of(source: Source) -> "Lazy":
        return Lazy(source, tuple((k,) for k in range(len(source.shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.source.shape[k] for k in group) for group in self.groups)

    @property
    def ndim(self) -> int:
        return len(self.groups)

    @property
    def dtype(self) -> Any:
        return self.source.dtype

    __array_ufunc__ = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Only `reshape`, as xarray calls it to stack: the last axes become one."""
        if function is not np.reshape or args[1] != (*self.shape[: len(args[1]) - 1], -1):
            return NotImplemented
        kept = len(args[1]) - 1
        return self.regrouped([*([k] for k in range(kept)), range(kept, self.ndim)])

    def __getitem__(self, key: tuple[Any, ...]) -> "Lazy":
        """Take the whole of each axis, or one index on an axis that is one of the source's."""
        taken = {k: index for k, index in enumerate(key) if index not in (slice(None), ...)}
        fixed = [(axis, operator.index(taken[k])) for k in taken for axis in self.groups[k]]
        others = self.regrouped([k] for k in range(self.ndim) if k not in taken)
        return replace(others, fixed=(*self.fixed, *fixed))

    def transpose(self, order: Iterable[int] | None = None) -> "Lazy":
        return self.regrouped([k] for k in order or reversed(range(self.ndim)))

    def regrouped(self, groups: Iterable[Iterable[int]]) -> "Lazy":
        """Transpose, and merge each group of axes into one."""
        merged = tuple(tuple(k for axis in group for k in self.groups[axis]) for group in groups)
        return replace(self, groups=merged)

    def moved(self, axis: int, places: Ints) -> "Lazy":
        """Send index i to `places[i]`, on an axis that is one of the source's."""
        return replace(self, moves=(*self.moves, (self.groups[axis][0], places)))

    def read(self) -> Array:
        """All its values. Those of an array in memory are copied only if they must be."""
        check_size(self.shape)
        with self.source.opened() as read:
            values: Array = np.asanyarray(read(self._whole))
        for axis, places in self.moves:
            values = values.take(np.argsort(places), axis)
        return values.transpose(self._order).reshape(self.shape)

    def parts(self, is_wanted: Bools) -> Iterator[tuple[list[Ints], Any]]:
        """Small arrays with their indices along the view's axes, each chunk being read once.

        They cover at least the places on the first axis that are wanted.
        """
        with self.source.opened() as read:
            for block in self._blocks(is_wanted):
                values = read(block)
                for part in _cut(block, (1,) * len(block), _BLOCK):
                    indices = [self._indices(part, group) for group in self.groups]
                    within = zip(part, block, strict=True)
                    inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in within)
                    yield indices, values[inner].transpose(self._order).reshape(*map(len, indices))
                del values

    @property
    def _order(self) -> list[int]:
        return [k for group in self.groups for k in group] + [k for k, _ in self.fixed]

    @property
    def _whole(self) -> Block:
        fixed = dict(self.fixed)
        return tuple(
            slice(fixed[k], fixed[k] + 1) if k in fixed else slice(0, length)
            for k, length in enumerate(self.source.shape)
        )

    def _blocks(self, is_wanted: Bools) -> list[Block]:
        """Whole chunks, in the order of storage; in small lots where that spares most of them."""
        source = self.source
        size = source.dtype.itemsize * math.prod(map(min, source.chunks, source.shape))
        check_memory(
            _CHUNK_COPIES * size,
            "its chunks can only be read whole, and reading one takes",
            "store it in chunks of some megabytes",
        )
        for size in (_BLOCK // 16, _BLOCK)[int(is_wanted.all()) :]:
            blocks = list(_cut(self._whole, source.chunks, size))
            needed = [b for b in blocks if is_wanted[self._indices(b, self.groups[0])].any()]
            if 3 * len(needed) < len(blocks):
                break
        return needed

    def _indices(self, block: Block, group: tuple[int, ...]) -> Ints:
        index = np.zeros(1, np.int64)
        for k in group:
            along: Ints = np.arange(block[k].start, block[k].stop)
            for axis, places in self.moves:
                along = places[along] if axis == k else along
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


def is_sliceable(array: Any) -> bool:
    """Recognise a view with parts, or numbers in NumPy, xarray, Dask, Zarr, h5py or netCDF4."""
    if isinstance(array, Lazy):
        return array.source.has_parts
    is_known = isinstance(array, np.ndarray | np.ma.MaskedArray) or any(
        hasattr(type(array), name) for name in ("chunks", "chunking")
    )
    return is_known and getattr(getattr(array, "dtype", None), "kind", "O") in "biufc"


def as_lazy(array: Any, prepare: Callable[[Any], Reader] = reader) -> Lazy:
    """View an array of any library. `prepare` makes its reader, once that is needed."""
    if isinstance(array, Lazy):
        return array
    if isinstance(array, np.ndarray) and np.isfortran(array):
        return as_lazy(array.T).transpose()
    opened = cache(lambda: nullcontext(prepare(array)))
    absent = partial(absent_chunks, array)
    return Lazy.of(Source(array.shape, _chunks(array), array.dtype, opened, True, absent))


def in_one_piece(shape: tuple[int, ...], load: Callable[[], Any]) -> Lazy:
    """View an array that its format can only `load` whole."""

    def opened() -> AbstractContextManager[Reader]:
        values = load()
        values = values.toarray() if hasattr(values, "toarray") else values  # a sparse matrix
        return nullcontext(np.reshape(values, shape).__getitem__)

    return Lazy.of(Source(shape, shape, np.dtype(float), opened, has_parts=False))


def read_run(stream: Any, start: int, shape: tuple[int, ...], dtype: Any, block: Block) -> Any:
    """Read a block that is one run of an array in C order, as those of `Lazy.parts` are."""
    lengths = [axis.stop - axis.start for axis in block]
    first = sum(axis.start * math.prod(shape[k + 1 :]) for k, axis in enumerate(block))
    stream.seek(start + first * dtype.itemsize)
    data = np.empty(math.prod(lengths) * dtype.itemsize, np.uint8)
    if sum(map(stream.readinto, np.array_split(data, 1 + len(data) // _RUN))) < len(data):
        raise EOFError("its data end early")
    return data.view(dtype).reshape(lengths)


def _chunks(array: Any) -> tuple[int, ...]:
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
