"""NumPy's .npy and .npz, without unpickling."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy

from netwright.errors import InputError
from netwright.rom.reading.variables import Variable, damage_reported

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
        shape, _, dtype = header(stream)

    def read() -> Any:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code. "
                f"Save plain arrays, as in np.savez(file, x=x, params=params, u=u)."
            )
        with opener() as stream:
            return npy.read_array(stream, allow_pickle=False)

    return Variable(shape, read)
