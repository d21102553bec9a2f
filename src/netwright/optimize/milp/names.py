"""Users' names, changed as little as the MPS and LP formats allow."""

import re
import unicodedata
from collections.abc import Sequence

_MAX_LENGTH = 100  # readers stop at 255 characters, and some at 560 for a line

# Words that some reader takes for syntax, in any case. In LP files, a name that begins like a
# number (inflow, nano, e1) is read as one.
_RESERVED = {
    ".lp": re.compile(
        r"min(imi[sz]e|imum)?|max(imi[sz]e|imum)?|st|subject|such|to|that|bounds?|free|end|"
        r"bin(ary|aries)?|gen(erals?)?|int(egers?)?|semis?|sos[12]?|obj|(inf|nan|e\d).*",
        re.IGNORECASE,
    ),
    ".mps": re.compile(
        r"name|objsense|objname|rows|columns|rhs|rhs_v|ranges?|bounds?|endata|marker|sos|sets|"
        r"[qc]section|qc?matrix|quadobj|delayedrows|modelcuts|usercuts|lazycons|indicators|"
        r"gencons|pwl(obj|nam|con)|obj|min|max",
        re.IGNORECASE,
    ),
}


def output_names(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output{k + 1}" for k in range(count)]


def safe_names(names: Sequence[str], taken: Sequence[str], suffix: str) -> list[str]:
    """Distinct names that every reader takes as names. One that is already so stays as it is."""
    spelled = [_spelled(name, _RESERVED[suffix]) for name in names]
    unchanged = {name for name, new in zip(names, spelled, strict=True) if name == new} - {*taken}
    used, chosen = {*taken, *unchanged}, []
    for name, stem in zip(names, spelled, strict=True):
        new, copy = stem, 1
        while name not in unchanged and new in used:
            copy += 1
            new = f"{stem}_{copy}"
        used.add(new)
        chosen.append(new)
    return chosen


def _spelled(name: str, reserved: re.Pattern[str]) -> str:
    text = "".join(map(_letter, unicodedata.normalize("NFKD", name)))[:_MAX_LENGTH] or "_"
    return f"_{text}" if text[0].isdigit() or reserved.fullmatch(text) else text


def _letter(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    if unicodedata.combining(character):
        return ""
    if greek := re.fullmatch(r"GREEK (\w+) LETTER (\w+)", unicodedata.name(character, "")):
        word = greek[2].lower().replace("lamda", "lambda")
        return word.title() if greek[1] == "CAPITAL" else word
    return f"u{ord(character):04x}" if character.isalnum() else "_"
