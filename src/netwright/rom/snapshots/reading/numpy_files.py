"""NumPy's .npy and .npz, without unpickling."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Block, Reader
from netwright.rom.snapshots.lazy import Lazy, Source
from netwright.rom.snapshots.reading.variables import Variable, damage_reported

ARRAY = "the array"  # the name of the only variable of a .npy file


@contextmanager
def open_npy(path: Path) -> Iterator[dict[str, Variable]]:
    with damage_reported():
        variable = _variable(lambda: path.open("rb"), "it")
    if not variable.shape:
        variable.read()  # a saved dict gets the message about pickles
    yield {ARRAY: variable}


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Variable]]:
    with damage_reported():
        archive = zipfile.ZipFile(path)
    with archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if archive.namelist() and not names:
            raise InputError(
                "it is an archive without NumPy arrays, such as a workbook or a PyTorch file. "
                "Save the data as .npz or CSV."
            )
        with damage_reported():
            variables = {n[:-4]: _variable(partial(archive.open, n), n[:-4]) for n in names}
        yield variables


def _variable(opener: Callable[[], IO[bytes]], name: str) -> Variable:
    with opener() as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(stream)
        start = stream.tell()

    def read() -> Any:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code. "
                f"Save plain arrays, as in np.savez(file, x=x, params=params, u=u)."
            )
        with opener() as stream:
            return npy.read_array(stream, allow_pickle=False)

    stored = shape[::-1] if is_fortran else shape

    @contextmanager
    def opened() -> Iterator[Reader]:
        def run(block: Block) -> Any:
            """A block is one run of the file, and follows the last: an archive cannot go back."""
            lengths = [axis.stop - axis.start for axis in block]
            first = int(np.ravel_multi_index([axis.start for axis in block], stored))
            stream.seek(start + first * dtype.itemsize)
            if len(data := stream.read(size := math.prod(lengths) * dtype.itemsize)) < size:
                raise EOFError(f"the data of {name} end early")
            return np.frombuffer(data, dtype).reshape(lengths)

        with opener() as stream:
            yield run

    source = Source(stored, (1,) * len(shape), dtype.itemsize, opened)
    view = partial(Lazy.of, source, is_reversed=is_fortran)
    return Variable(shape, read, view if dtype.kind in "biufc" else None)
