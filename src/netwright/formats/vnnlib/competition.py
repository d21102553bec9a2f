"""VNN-COMP's files: the list of instances, the result of one, and a table of results."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netwright.errors import InputError
from netwright.formats.reading import blamed_on, read_limited
from netwright.formats.tables.cells import DoubtfulMarkError, decimal_mark, is_dashes, read_number
from netwright.formats.tables.layout import Row, Wanted, split_rows
from netwright.formats.tables.reader import as_text, table_lines
from netwright.formats.vnnlib.reader import MAX_BYTES, Property

_DELIMITERS = (",", ";", "\t", "|", " ")
_NETWORK = re.compile(r".*\.onnx(\.gz)?|\[\s*\(.*\)\s*\]", re.IGNORECASE)
_PROPERTY = re.compile(r".*\.vnnlib(\.gz)?", re.IGNORECASE)
_PAIR = re.compile(r"""\(\s*['"]\w+['"]\s*,\s*['"]([^'"]+)['"]\s*\)""")
_TIMEOUT = re.compile(r"time.?(out|limit)|^time\b|seconds", re.IGNORECASE)
_FORM = "write each row as NETWORK.onnx,PROPERTY.vnnlib,SECONDS"


class Instance(NamedTuple):
    """A row of a list, with the paths as they are written. A row that is bad has an `error`."""

    line: int
    onnx: str
    vnnlib: str
    timeout: float | None = None
    error: str | None = None


def read_instances(path: str | os.PathLike[str]) -> list[Instance]:
    """Read rows of a network, a property and a timeout in seconds, which may be left out.

    Rows of words before the first file are titles, or a header that gives the columns' order.
    """
    with blamed_on(path, "cannot read"):
        lines = table_lines(read_limited(path, MAX_BYTES, "split it"), Wanted())
        delimiter = max(_DELIMITERS, key=lambda each: _file_cells(lines[:200], each))
        rows = [
            (line, cells)
            for line, text in enumerate(lines, start=1)
            if (cells := _cells(text, delimiter)) and not cells[0].startswith(("#", "```"))
        ]
        first = next((k for k, (_, cells) in enumerate(rows) if any(map(_is_file, cells))), None)
        if first is None:
            raise InputError(f"it names no .onnx or .vnnlib file; {_FORM}")
    columns = _columns([cells for _, cells in rows[:first]], [cells for _, cells in rows[first:]])
    while first and read_number(_cell(rows[first - 1][1], columns[2]), ".") is not None:
        first -= 1  # it has a timeout, so it is an instance whose files have other names
    timeouts = [(line, _cell(cells, columns[2])) for line, cells in rows[first:]]
    try:
        mark = decimal_mark(timeouts, [], delimiter)
    except DoubtfulMarkError:
        mark = None
    return [_instance(row, columns, mark) for row in rows[first:]]


def _cells(text: str, delimiter: str) -> list[str]:
    """Each line is split alone, so that a stray quotation mark spoils only its own row."""
    try:
        cells = [cell.strip() for _, row in split_rows([text], delimiter) for cell in row]
    except InputError:
        return [text[:200]]
    return [] if all(is_dashes(cell) for cell in cells if cell) else cells


def _is_file(cell: str) -> bool:
    return bool(_NETWORK.fullmatch(cell) or _PROPERTY.fullmatch(cell))


def _file_cells(lines: Sequence[str], delimiter: str) -> int:
    return sum(_is_file(cell) for line in lines for cell in _cells(line, delimiter))


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _columns(titles: Sequence[list[str]], rows: Sequence[list[str]]) -> tuple[int, int, int]:
    """Where the files are shows by their suffixes. The timeout follows, unless it has a heading."""
    onnx, vnnlib = 0, 1
    for cells in rows:
        found = [[k for k, c in enumerate(cells) if p.fullmatch(c)] for p in (_NETWORK, _PROPERTY)]
        if all(found):
            onnx, vnnlib = found[0][0], found[1][0]
            break
    for cells in reversed(titles):
        for k, cell in enumerate(cells):
            if len(cells) > 2 and k not in (onnx, vnnlib) and _TIMEOUT.search(cell):
                return onnx, vnnlib, k
    return onnx, vnnlib, max(onnx, vnnlib) + 1


def _instance(row: Row, columns: tuple[int, int, int], mark: str | None) -> Instance:
    """Without a decimal `mark`, a timeout such as 1,200 may mean two things, and is refused."""
    line, cells = row
    onnx, vnnlib, seconds = (_cell(cells, column) for column in columns)
    if len(networks := _PAIR.findall(onnx)) > 1:
        error = "the row names several networks; only queries about one network are supported"
        return Instance(line, onnx, vnnlib, error=error)
    onnx = networks[0] if networks else onnx
    if not onnx or not vnnlib or "\0" in onnx + vnnlib:
        return Instance(line, onnx, vnnlib, error=f"the row lacks a file; {_FORM}")
    if not seconds:
        return Instance(line, onnx, vnnlib)
    timeout = read_number(seconds, mark or ".") if mark or "," not in seconds else None
    if timeout is None or not 0 < timeout < math.inf:
        error = f"the timeout {seconds!r:.40} is unclear; give a positive number, as in 116.5"
        return Instance(line, onnx, vnnlib, error=error)
    return Instance(line, onnx, vnnlib, timeout)


def located(folder: Path, name: str) -> Path:
    """A listed file. The competition's lists say a.onnx for a file that is shipped as a.onnx.gz."""
    spellings = (name, f"{name}.gz", name.removesuffix(".gz"), name.replace("\\", "/"))
    return next(
        (folder / each for each in spellings if os.path.exists(folder / each)), folder / name
    )


def result_text(
    result: str, wanted: Property, inputs: Sequence[float], outputs: Sequence[float]
) -> str:
    """The word, and for "sat" the assignment in the form of the property's version."""
    if result != "sat":
        return f"{result}\n"
    values = {"X": inputs, "Y": outputs[: wanted.outputs]}
    decimals = {k: [np.format_float_positional(x, trim="0") for x in v] for k, v in values.items()}
    if not wanted.tensors:
        pairs = (f"({k}_{i} {x})" for k, row in decimals.items() for i, x in enumerate(row))
        return "sat\n(" + "\n ".join(pairs) + ")\n"
    lines = ["sat"]
    for tensor in wanted.tensors:
        lines.append(f"{tensor.name} {tensor.type} [{','.join(map(str, tensor.shape))}]")
        lines += decimals[tensor.letter][tensor.start : tensor.start + tensor.size]
    return "\n".join(lines) + "\n"


def results_table(rows: Iterable[Sequence[str]]) -> str:
    """CSV of the cells of each instance: onnx, vnnlib, result, seconds and error."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["onnx", "vnnlib", "result", "seconds", "error"])
    writer.writerows(map(as_text, row) for row in rows)
    return stream.getvalue()
