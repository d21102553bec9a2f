"""A few facts about a value, in words, and as the table that a notebook displays."""

from collections.abc import Mapping, Sequence
from html import escape

from netwright.network.certificate import Certificate
from netwright.rigor.decimals import rounded_up


def shown(text: str, most: int = 40) -> str:
    """A user's text on one line of at most `most` characters, all of which can be seen."""
    line = " ".join(text.split())
    line = line if len(line) <= most else line[: most - 1] + "…"
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in line)


def shown_list(texts: Sequence[str], most: int = 40, separator: str = ", ") -> str:
    if len(texts) > 6:
        texts = [*texts[:3], f"… {len(texts):,} in all"]
    return separator.join(shown(text, most) for text in texts)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def box_words(box: Mapping[str, Sequence[float]]) -> str:
    """With every digit of the ends, since a claim stops there."""
    ends = ([repr(float(end)).removesuffix(".0") for end in pair] for pair in box.values())
    return shown_list(
        [f"{shown(k)} ∈ [{', '.join(e)}]" for k, e in zip(box, ends, strict=True)], 100
    )


def where_words(where: Sequence[str]) -> str:
    """To follow the words for a box: its conditions, if there are any."""
    return f", where {shown_list(where, 100, ' and ')}" if where else ""


def atol_words(claim: Certificate) -> str:
    """One number, or a list with one for each output."""
    return repr(list(claim.atol) if isinstance(claim.atol, tuple) else claim.atol)


def claim_words(claim: Certificate) -> list[str]:
    """The inequalities that a certificate asserts."""
    words = [f"|network − formula| ≤ {rounded_up(claim.error_bound)}"]
    if claim.rtol is not None:
        floor = f"{atol_words(claim)} + " * bool(claim.atol)
        words.append(f"|network − formula| ≤ {floor}{claim.rtol!r}·|formula|")
    if claim.side:
        words.append(f"network {'≥' if claim.side.sign > 0 else '≤'} formula")
    return words


def html_table(title: str, facts: Mapping[str, str]) -> str:
    """Empty facts are left out. The classes keep MathJax from reading a `$` in a name."""
    left = 'style="text-align: left"'
    rows = "".join(
        f'<tr><th scope="row" {left}>{escape(key)}</th><td {left}>{escape(value)}</td></tr>'
        for key, value in facts.items()
        if value
    )
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<tr><th colspan="2" {left}>{escape(title)}</th></tr>{rows}</table>'
    )
