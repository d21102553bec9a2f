"""Write a figure completely or not at all, in the format that its file's name asks for."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically

HUGE = 1e150  # Matplotlib's axes overflow not far above this
FLOOR = 1e-17  # a log axis has no 0
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text with users' names in it

# With the metadata that would make two runs differ.
_FORMATS = {"png": (), "svg": ("Date",), "pdf": ("CreationDate",), "jpg": (), "jpeg": ()}


def figure_format(path: str | os.PathLike[str]) -> str:
    if (extension := Path(path).suffix.lower()[1:]) not in _FORMATS:
        raise InputError(f"cannot draw {path}; end its name in .png, .svg, .pdf or .jpg")
    return extension


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    write_atomically(path, [figure_bytes(figure, figure_format(path))])


def figure_bytes(figure: Figure, extension: str) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "netwright"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        metadata = dict.fromkeys(_FORMATS[extension]) or None
        figure.savefig(buffer, format=extension, dpi=150, metadata=metadata)
    return buffer.getvalue()
