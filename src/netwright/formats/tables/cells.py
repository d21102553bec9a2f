"""What the cells of a table hold: numbers as they are written, units and missing values."""

import re
from collections.abc import Iterable

from netwright.errors import InputError

# Minus signs that editors substitute, full-width signs, and the exponent of Fortran.
_SPELLINGS = str.maketrans("\u2212\u2013－＋．，dD", "---+.,ee")
_GROUP_MARKS = " \u00a0\u2009\u202f'\u2019"
_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"([+-]?[1-9]\d{{0,2}}(?:[{other}{_GROUP_MARKS}]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in _OTHER.items()
}

BRACKETED = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])$")
_DASHES = re.compile(r":?[-\u2012-\u2015\u2212=]+:?")  # also the rule below a Markdown header
_UNIT_SYMBOL = re.compile(
    r"[pnuµμmcdhkMG]?(m|g|s|A|K|mol|Hz|Nm?|Pa|J|Wh?|C|V|F|Ω|[Oo]hm|S|T|H|l|L|bar|eV|rad)"
    r"|[°º][CF]?|deg[CF]?|%|sec|min|hr?|days?|yr|ppm|rpm|psi|atm|ft|lb|mph|dB|[Uu]nits?"
)
_MISSING = re.compile(
    r"#[A-Z/0]+[!?]?|n/?a|n\.a\.|<NA>|NaT|null|none|nil|missing|err(or)?|\?+|\.+|\*+", re.I
)


class ChoiceError(InputError):
    """A table can be read in two ways. The arguments are the cause, and how to choose."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class DoubtfulMarkError(ChoiceError):
    """A mark may be a decimal one or group thousands."""


def read_number(cell: str, mark: str) -> float | None:
    """Read a cell whose decimal mark is `mark`; its thousands may be grouped."""
    text = cell.strip().translate(_SPELLINGS)
    if grouped := _GROUPED[mark].fullmatch(text):
        text = re.sub(r"[^\d+-]", "", grouped[1]) + (grouped[2] or "")
    if _OTHER[mark] in text or "_" in text:
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Say whether a cell is a number with either decimal mark."""
    return read_number(cell, ".") is not None or read_number(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip()))


def is_bad_number(cell: str) -> bool:
    """Recognise what stands in a number's place: `#N/A`, `(0.5)`, `0.5-`, `5%` or `3 kg`."""
    text = cell.strip()
    if is_number(text) or text == "[1]":
        return False
    figure = re.fullmatch(r"\W*\d[\d.,:/eE+-]*(.*)", text)
    if figure is None or re.match(r"\W*(1/|10\^-?\d+\s*)[^\W\d]", text):  # 1/s is a unit
        return is_missing(text)
    return not any(map(str.isalpha, figure[1])) or is_unit(figure[1].strip(" ()[]"))


def is_dashes(cell: str) -> bool:
    return bool(_DASHES.fullmatch(cell.strip()))


def is_unit(cell: str) -> bool:
    """Recognise anything in brackets, a dash, and products of common symbols such as `kg/m^3`."""
    text = cell.strip()
    if BRACKETED.fullmatch(text):
        return text == "[1]" or not is_number(text[1:-1])
    symbols = re.findall(r"[^\s\d/*·.^()²³¹⁻-]+", text)
    return is_dashes(text) or (bool(symbols) and all(map(_UNIT_SYMBOL.fullmatch, symbols)))


def decimal_mark(
    cells: Iterable[tuple[int, str]], neighbours: Iterable[str], delimiter: str
) -> str:
    """Take the decimal mark from the first of the (line, cell) pairs that can have only one.

    Where each could have either, `neighbours` from other columns decide. Failing that, 1.234
    is a fraction, and so is 1,234 between semicolons. Elsewhere 1,234 is refused.
    """
    doubtful: dict[str, tuple[int, str]] = {}
    for line, cell in cells:
        if "." in cell or "," in cell:
            marks = _possible_marks(cell)
            if len(marks) == 1:
                return marks[0]
            if marks:
                doubtful.setdefault("." if "." in cell else ",", (line, cell))
    for marks in map(_possible_marks, neighbours):
        if doubtful and len(marks) == 1:
            return marks[0]
    if "," not in doubtful:
        return "."
    if delimiter == ";" and "." not in doubtful:
        return ","
    line, cell = doubtful[","]
    raise DoubtfulMarkError(
        f"line {line}: the comma in {cell!r} may mark decimals or thousands",
        'give the decimal mark with `decimal="comma"` or `decimal="point"`',
    )


def _possible_marks(cell: str) -> list[str]:
    return [mark for mark in ".," if read_number(cell, mark) is not None]


def checked_number(cell: str, mark: str, *, mark_is_stated: bool) -> float:
    """Read a cell, or say what is wrong with it."""
    value = read_number(cell, mark)
    if not cell.strip():
        raise InputError("the cell is empty; fill it in or remove the row")
    if value is None and not is_number(cell):
        raise InputError(f"{cell.strip()!r:.60} is not a number; correct it or remove the row")
    if value is None:
        raise InputError(
            f"{cell.strip()!r} has a decimal {_NAMES[_OTHER[mark]]}, but the table's mark is the "
            f"{_NAMES[mark]}; use one throughout"
        )
    if not mark_is_stated and _OTHER[mark] in cell and read_number(cell, _OTHER[mark]) is not None:
        raise DoubtfulMarkError(
            f"the {_NAMES[_OTHER[mark]]} in {cell.strip()!r} may mark decimals or thousands",
            f'if thousands, pass `decimal="{_NAMES[mark]}"`; if not, use one mark throughout',
        )
    return value
