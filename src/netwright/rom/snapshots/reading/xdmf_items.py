"""An XDMF document: its inclusions and references, and the arrays that its data items stand for.

Only local files are opened. ElementTree fetches no DTD and no external entity.
"""

import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from netwright.errors import InputError, optional_module
from netwright.formats.atomic import spare
from netwright.rom.snapshots.decoding import Block, reader, whole
from netwright.rom.snapshots.lazy import check_size

SAVE_AGAIN = "open it in ParaView, and save all its steps as .pvd"

_DEEPEST = 16  # inclusions or references within one another
_URL = re.compile(r"[a-zA-Z][\w+.-]+://|//|\\\\")
_PATH_STEP = re.compile(r"(//?)([\w*]+)((?:\[[^\]]*\])*)")
_NUMBER_TYPES = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}


def word(element: Element, *names: str, default: str = "") -> str:
    """The first of some attributes that is set, in lower case. XDMF 2 and 3 name them apart."""
    return next(filter(None, map(element.get, names)), default).strip().lower()


def dimensions(element: Element) -> tuple[int, ...]:
    return tuple(map(int, word(element, "Dimensions", "NumberOfElements").split()))


class Document:
    """Each element of it, and of the files that it includes, knows the file that it is in."""

    def __init__(self, path: Path) -> None:
        self._roots: dict[Path, Element] = {}
        self._files: dict[Element, Path] = {}
        self._found: dict[tuple[Path, str], list[Element]] = {}
        self._path = path

    @cached_property
    def root(self) -> Element:
        return self._parsed(self._path)

    def children(self, element: Element, tag: str, depth: int = 0) -> list[Element]:
        """Those with this tag, each inclusion or reference being replaced by what it names."""
        return [own for child in element for own in self._resolved(child, tag, depth)]

    def key(self, element: Element, depth: int = 0) -> tuple[Any, ...]:
        """Equal for elements that describe the same thing."""
        _check_depth(depth)
        inner = (self.key(item, depth + 1) for item in self.children(element, "DataItem"))
        text = (element.text or "").strip()
        return self._files[element].parent, text, *sorted(element.items()), *inner

    def array(self, item: Element, block: Block | None = None) -> Any:
        """The values of a data item, or a block of them."""
        kind, shape = word(item, "ItemType", "Type", default="uniform"), dimensions(item)
        inner = self.children(item, "DataItem")
        if kind == "hyperslab":
            starts, strides, lengths = self.array(inner[0]).astype(np.int64).reshape(3, -1).tolist()
            spans = zip(starts, strides, lengths, strict=True)
            values = self.array(inner[1], tuple(slice(a, a + k * (n - 1) + 1) for a, k, n in spans))
            values = values[tuple(slice(None, None, stride) for stride in strides)]
        elif kind == "function" and (joined := _joined_items(item)):
            values = np.stack([self.array(inner[k]).ravel() for k in joined], -1)
        elif kind != "uniform":
            raise InputError(
                f"it has a data item of the type {kind}, which is not read; {SAVE_AGAIN}"
            )
        elif word(item, "Format").startswith("hdf"):
            return self._from_hdf5(item, block)
        elif word(item, "Format") == "binary":
            values = self._from_binary(item)
        else:
            values = np.array((item.text or "").split(), float)
        values = values.reshape(shape or values.shape)
        return values if block is None else values[block]

    def _from_hdf5(self, item: Element, block: Block | None) -> Any:
        h5py, text = optional_module("h5py", "reading XDMF"), (item.text or "").strip()
        name, inside = re.split(r"(?<!^.):", text, maxsplit=1)  # not the colon of a drive
        path = self._beside(item, text if _URL.match(text) else name)
        try:
            file = h5py.File(path, "r")
        except OSError:
            raise InputError(
                f"{path} is cut short, damaged or still being written; let the solver finish, or "
                "copy it again"
            ) from None
        with file:
            if (dataset := file.get(inside)) is None:
                raise InputError(f"{path} has no {inside}; give the two files of one finished run")
            if block is None:
                check_size(dataset.shape)
            return reader(dataset)(block or whole(dataset.shape))

    def _from_binary(self, item: Element) -> Any:
        name = word(item, "NumberType", "DataType", default="float")
        size = 1 if name.endswith("char") else int(item.get("Precision", 4))
        order = {"big": ">", "little": "<"}.get(word(item, "Endian"), "=")
        path, start = self._beside(item, (item.text or "").strip()), int(item.get("Seek", 0))
        count = math.prod(dimensions(item))
        if path.stat().st_size < start + size * count:
            raise InputError(f"{path} is cut short; let the solver finish, or copy it again")
        return np.fromfile(path, f"{order}{_NUMBER_TYPES[name]}{size}", count, offset=start)

    def _beside(self, element: Element, name: str) -> Path:
        """A file that `element` names. A run may have been moved since it wrote a full path."""
        if _URL.match(name):
            raise InputError(
                f"it refers to {name:.80}, and only local files are read; put that file beside it, "
                "and refer to it by its name"
            )
        folder = self._files[element].parent
        for path in (folder / name, folder / Path(name).name):
            if path.is_file():
                spare(path)
                return path
        raise InputError(f"it refers to {folder / name}, which is missing; put that file back")

    def _parsed(self, path: Path) -> Element:
        if path not in self._roots:
            self._roots[path] = root = ElementTree.parse(path).getroot()
            self._files |= dict.fromkeys(root.iter(), path)
        return self._roots[path]

    def _resolved(self, element: Element, tag: str, depth: int) -> list[Element]:
        _check_depth(depth)
        file = self._files[element]
        if element.tag.endswith("}include"):
            file = self._beside(element, href) if (href := element.get("href")) else file
            pointer = element.get("xpointer", "/*")
        elif element.tag != tag:
            return []
        elif reference := element.get("Reference"):
            pointer = (element.text or "").strip() if reference.upper() == "XML" else reference
        else:
            return [element]
        if (file, pointer) not in self._found:
            self._found[file, pointer] = _selected(self._parsed(file), pointer)
        found = self._found[file, pointer]
        return [own for each in found for own in self._resolved(each, tag, depth + 1)]


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise InputError("its references run in a circle; save it again")


def _joined_items(item: Element) -> list[int]:
    """The arguments of JOIN($0, $1, ...), which makes a vector of its components."""
    match = re.fullmatch(r"join\((\$\d+(,\$\d+)*)\)", word(item, "Function").replace(" ", ""))
    return [int(number) for number in re.findall(r"\d+", match[1])] if match else []


def _selected(root: Element, pointer: str) -> list[Element]:
    """Follow the part of XPath that solvers write. ElementTree's lacks `self::` and `or`."""
    path = re.sub(r"^xpointer\((.*)\)$", r"\1", pointer.strip())
    if match := re.fullmatch(r"element\(((/\d+)+)\)", path):
        path = re.sub(r"\d+", r"*[\g<0>]", match[1])
    (top := Element("")).append(root)
    found = [] if _PATH_STEP.sub("", path) else [top]
    for slashes, tag, tests in _PATH_STEP.findall(path):
        parents = found if slashes == "/" else [own for each in found for own in each.iter()]
        found = []
        for parent in dict.fromkeys(parents):
            children = [child for child in parent if tag in ("*", child.tag)]
            for test in re.findall(r"\[\s*(.*?)\s*\]", tests):
                children = _passing(children, test)
            found += children
    if not found:
        raise InputError(f"its reference {pointer:.80} leads nowhere; {SAVE_AGAIN}")
    return found


def _passing(elements: list[Element], test: str) -> list[Element]:
    if test.isdecimal():
        return elements[int(test) - 1 : int(test)]
    if match := re.fullmatch(r"""@(\w+)\s*=\s*(["'])(.*)\2""", test):
        return [element for element in elements if element.get(match[1]) == match[3]]
    return [element for element in elements if element.tag in re.findall(r"self::(\w+)", test)]
