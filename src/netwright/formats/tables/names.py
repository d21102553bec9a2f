"""Pair a user's names, in a header or on a command line, with a network's or a model's own."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from netwright.errors import listed
from netwright.formats.tables.cells import BRACKETED, is_unit

_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_a-z]+")  # posX has two, and so has pos_x
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def bare_name(heading: str) -> str:
    """Strip a heading of its unit and of the marks that make it a comment or text."""
    return BRACKETED.sub("", heading.strip()).strip("#' ")


def matching_columns(header: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """List each name's columns: spelled exactly, else without a unit, else spelled otherwise.

    Other spellings are another letter case, `time` for `t`, and `mu` for `μ`. Names that differ
    only so, such as x and X, are never matched in another spelling.
    """
    exact: dict[str, list[int]] = {}
    bare: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for column, cell in enumerate(header):
        plain = bare_name(_plain(cell))
        exact.setdefault(cell.strip(), []).append(column)
        bare.setdefault(plain, []).append(column)
        for spelling in _spellings(plain):
            loose.setdefault(spelling, []).append(column)
    spellings = [_spellings(_plain(name)) for name in names]
    uses = Counter(spelling for each in spellings for spelling in each)
    return [
        exact.get(name)
        or bare.get(_plain(name))
        or sorted({k for spelling in each if uses[spelling] == 1 for k in loose.get(spelling, [])})
        for name, each in zip(names, spellings, strict=True)
    ]


def is_time(name: str) -> bool:
    """Recognise t and time, but not T, which is as often a temperature."""
    return name == "t" or name.casefold() in ("time", "times")


def counts_from_zero(given: Sequence[str], names: Sequence[str]) -> bool:
    """Recognise x0, x1, … given for x1, x2, …, which a network has if its file names no input."""
    counted = [f"x{k}" for k in range(len(names) + 1)]
    return list(names) == counted[1:] and [*map(_squashed, given)] == counted[:-1]


def misplaced(given: Sequence[str], names: Sequence[str]) -> str | None:
    """Say why `given` cannot stand for as many `names` by position, if anything speaks against it.

    That is so if one mentions a name which is not mentioned in its own place, as `pos_y` does y;
    if their initials are those of the names in another order; or if they are numbered out of order.
    """
    if counts_from_zero(given, names):
        return None
    mentions = [_mentions(each) for each in given]
    own = [{_squashed(name), *_spellings(_plain(name))} for name in names]
    elsewhere = {
        spelling: name
        for name, spellings, mentioned in zip(names, own, mentions, strict=True)
        if not spellings & mentioned
        for spelling in spellings
    }
    for each, spellings, mentioned in zip(given, own, mentions, strict=True):
        if not spellings & mentioned and (found := mentioned & elsewhere.keys()):
            return (
                f"{each!r:.60} suggests {elsewhere[min(found)]}, and so another order than "
                f"{listed(names)}"
            )
    is_shuffled = _order(given) not in (None, _order(names) or list(range(len(names))))
    if is_shuffled or _abbreviates_otherwise(given, names):
        return f"{listed(given, quoted=True)} suggest another order than {listed(names)}"
    return None


def note_pairing(what: str, given: Sequence[str], names: Sequence[str]) -> None:
    """Tell the user that `given` were taken for `names` by position."""
    pairs = [f"{each} as {name}" for each, name in zip(given, names, strict=True)]
    shown = pairs if len(pairs) <= 12 else [*pairs[:6], "...", pairs[-1]]
    logging.getLogger("netwright").warning("%s go by position: %s", what, ", ".join(shown))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", _plain(name)).casefold()


def _spellings(name: str) -> set[str]:
    """Two names are spellings of one another if these sets meet."""
    if is_time(name):
        return {name.casefold(), "time"}
    letter = unicodedata.name(name[0], "") if name else ""
    if letter.startswith("GREEK SMALL LETTER "):
        spelled = letter.split()[-1].lower().replace("lamda", "lambda")  # Unicode drops the b
        return {name.casefold(), spelled + name[1:].casefold()}
    return {name.casefold()}


def _mentions(heading: str) -> set[str]:
    """The spellings of a heading, and of each word in it but its unit."""
    text = _plain(heading)
    if (unit := BRACKETED.search(text)) and is_unit(unit[1][1:-1]):
        text = text[: unit.start()]
    words = [bare_name(text), *re.findall(r"[^\W_]+", text), *_WORD.findall(text)]
    return {_squashed(bare_name(text))}.union(*map(_spellings, words)) - {""}


def _abbreviates_otherwise(given: Sequence[str], names: Sequence[str]) -> bool:
    """Recognise temperature, pressure given for p, T."""
    theirs, own = [*map(_squashed, given)], [*map(_squashed, names)]
    initials = [name[:1] for name in own]
    return (
        len(set(initials)) == len(own)
        and [each[:1] for each in theirs] != initials
        and all(
            a[:1] == b[:1] and (a.startswith(b) or b.startswith(a))
            for a, b in zip(sorted(theirs), sorted(own), strict=True)
        )
    )


def _order(names: Sequence[str]) -> list[int] | None:
    """The positions of names such as u2, u1 by their numbers; None if they are not of that form."""
    parts = [part for name in names if (part := _NUMBERED.fullmatch(_squashed(bare_name(name))))]
    if len(parts) < len(names) or len({part[1] for part in parts}) > 1:
        return None
    return sorted(range(len(names)), key=lambda k: int(parts[k][2]))
