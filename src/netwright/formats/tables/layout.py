"""Find the shape of a text table from its first lines: its delimiter, header and columns."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import TypeAlias

from netwright.errors import InputError
from netwright.formats.tables.cells import (
    BRACKETED,
    DoubtfulMarkError,
    is_bad_number,
    is_dashes,
    is_missing,
    is_number,
    is_unit,
    read_number,
)
from netwright.formats.tables.names import bare_name, matching_columns

Row: TypeAlias = tuple[int, list[str]]  # the number of its line, from 1, and its cells

_DELIMITERS = ("\t", ";", ",", "|", " ")  # the earlier wins a tie
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_TELLING_ROWS = 3  # so many in one pattern are taken to be no chance
_MOST_TYPED_DIGITS = 12


@dataclass(frozen=True)
class Wanted:
    """What the caller knows of a table before it is read."""

    names: Sequence[str] = ()  # a row that holds them all is the header
    likely: Sequence[str] = ()  # these only tell the header from other rows of words
    count: int | None = None  # of the columns of numbers that are needed
    decimal: str | None = None
    numeric_headings: bool = False  # as in `t,0.0,0.1,0.2`

    def found_in(self, header: Sequence[str]) -> int:
        return sum(map(bool, matching_columns(header, [*self.names, *self.likely])))


@dataclass(frozen=True)
class Layout:
    """One way to read a table."""

    delimiter: str  # " " stands for any run of blanks
    headers: list[list[str]]  # none, one, or several that each start with a label
    start: int  # how many lines precede the data
    width: int
    above: Row | None  # the header, or else the last row before the data
    sample: list[Row]  # the first rows of data
    named: bool = False  # whether the header holds every name that was asked for
    has_row_names: bool = False  # whether the first column is known to hold nothing else
    doubt: InputError | None = None  # why it may be read in another way
    units: Row | None = None  # a row of unknown words that was taken for units

    @property
    def header(self) -> list[str]:
        return self.headers[-1] if self.headers else []

    def cells(self, column: int) -> list[str]:
        """The sample's cells in one column, less the empty ones."""
        cells = (row[column].strip() for _, row in self.sample if column < len(row))
        return [cell for cell in cells if cell]


def split_rows(lines: Sequence[str], delimiter: str, start: int = 0) -> Iterator[Row]:
    """Split the lines after the first `start` into cells, passing over blank rows."""
    rest: Iterator[str] = islice(lines, start, None)
    if delimiter == " ":
        rest = (" ".join(line.split()) for line in rest)
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
    line = start
    try:
        for cells in reader:
            if start + reader.line_num > line + 1 and _swallows_rows(cells, delimiter):
                raise csv.Error("a quotation mark is not closed")
            line = start + reader.line_num
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
    except csv.Error as error:
        raise InputError(f"line {line + 1} cannot be split into cells: {error}") from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Tell a note of several lines from a stray quotation mark that runs over rows of data."""
    continuations = (line for cell in cells for line in cell.splitlines()[1:])
    return any(
        len(parts := line.split(delimiter)) >= len(cells) and any(map(is_number, parts))
        for line in continuations
    )


def is_comment(cells: list[str]) -> bool:
    """Recognise `# a remark` and a Markdown fence, but not a spreadsheet's #N/A."""
    return cells[0] == "#" or cells[0].startswith(("# ", "```"))


def find_layout(lines: Sequence[str], wanted: Wanted) -> Layout:
    """Choose the delimiter that reveals a header with the names, or else the most numbers."""
    layouts, errors = [], []
    for delimiter in _DELIMITERS:
        rows: list[Row] = []
        cells = 0
        try:
            for row in islice(split_rows(lines, delimiter), _SAMPLE_ROWS):
                if cells > _SAMPLE_CELLS and len(rows) > 8:
                    break
                rows.append(row)
                cells += len(row[1])
        except InputError as error:  # raised again if this delimiter is the one to be used
            errors.append(error)
        layouts.append(_Splitting(lines, rows, delimiter, wanted).layout())
    best = max(layouts, key=lambda layout: (layout.named, _numeric_length(layout)))
    if errors and not best.named and not best.sample:
        raise errors[0]
    if best.doubt:
        raise best.doubt
    if best.units:
        line, words = best.units
        logging.getLogger("netwright").warning("line %d is taken for units: %.80s", line, words)
    return best


@dataclass(frozen=True)
class _Splitting:
    """The first `rows` of a table, as one delimiter splits them."""

    lines: Sequence[str]
    rows: list[Row]
    delimiter: str
    wanted: Wanted

    def layout(self) -> Layout:
        if self.wanted.names and (layout := self._by_names()):
            return layout
        return self._by_numbers()

    def _header(self, cells: list[str]) -> list[str]:
        if self.delimiter != " ":
            return [cell.strip() for cell in cells]
        header: list[str] = []
        for cell in cells[cells[0] in ("#", "%") :]:  # NumPy writes "# x y"
            if header and BRACKETED.fullmatch(cell):
                header[-1] += f" {cell}"
            else:
                header.append(cell)
        return header

    def _below(self, line: int) -> list[Row]:
        return [row for row in self.rows if row[0] > line and not is_comment(row[1])]

    def _by_names(self) -> Layout | None:
        """Look for a row that holds every name, preferring one with numbers right below it."""
        names, fallback = self.wanted.names, None
        for row in self.rows:
            header = self._header(row[1])
            if len(row[1]) >= len(names) and all(map(is_number, row[1])):
                break
            if all(matching_columns(header, names)):
                layout = replace(self._under([row]), named=True)
                first = layout.sample[0][1] if layout.sample else []
                if len(first) == layout.width and any(map(is_number, first)):
                    if not layout.units:
                        return layout
                    fallback = layout  # the unknown words below it may be the true header
                elif self.delimiter != " " or len(header) == len(names):  # or else it is a title
                    fallback = fallback or layout
        return fallback

    def _by_numbers(self) -> Layout:
        """Find the first row that is mostly numbers; the header is that row or lies above it."""
        counted = [(row, _count(row[1])) for row in self._below(0)]
        later = [row[1] for row, count in counted[len(counted) // 2 :] if count]
        if not (later := later or [row[1] for row, count in counted if count]):
            return Layout(self.delimiter, [], len(self.lines), 0, next(iter(self.rows), None), [])
        widths = Counter(map(_width, later))
        width, widest = max(widths, key=lambda w: (widths[w], w)), max(map(len, later))
        most = max(count for row, count in counted if _width(row[1]) == width)
        first = next(
            k
            for k, ((_, cells), count) in enumerate(counted)
            if 2 * count > most and (_width(cells) <= widest or is_number(cells[0]))
        )
        body = [row for row, _ in counted[first:]]
        above = self.rows[: self.rows.index(body[0])]
        heads = self._header_above(above, width, widest) or self._header_within(body, width)
        if heads:
            return self._under(heads)

        while above and self._is_damaged(above[-1], body[0][0], width):
            body.insert(0, above.pop())
        title = above[-1] if above else None
        layout = Layout(self.delimiter, [], title[0] if title else 0, width, title, body)
        if _numbers_columns(body[0][1]) and _look_like_a_frame(body[1:], width):
            doubt = InputError(
                f"line {body[0][0]} may be a row of data, or the numbers that pandas gives to "
                "unnamed columns; name the columns in a header"
            )
            return replace(layout, doubt=doubt)
        return replace(layout, has_row_names=self._quotes_row_names(body))

    def _is_damaged(self, row: Row, next_line: int, width: int) -> bool:
        """Tell a bad first row of data, which is to be refused, from a title."""
        line, cells = row
        filled = [cell for cell in cells if cell.strip()]
        if is_comment(cells) or not any(map(_stands_for_number, filled)):
            return False
        if all(map(_stands_for_number, filled)):
            return len(cells) == width or (line + 1 == next_line and all(map(is_number, filled)))
        is_word = cells[0].isalpha() and len(cells[0]) > 1 and not is_bad_number(cells[0])
        return len(cells) == width and not (self.delimiter == " " and is_word)  # as in Pump 7

    def _header_above(self, above: list[Row], width: int, widest: int) -> list[Row]:
        """Take the nearest row that fits, if possible without numbers and with wanted names."""
        found: list[tuple[tuple[bool, int, bool], Row]] = []
        is_in_title = False  # what lies above a remark belongs to the title
        for row in reversed(above):
            header = self._header(row[1])
            if not self._may_be_header(header):
                continue
            words = " ".join(header).split() if width == 1 else header  # "about 3" has a number
            has_numbers = any(map(_stands_for_number, words))
            mentions, filled = self.wanted.found_in(header), sum(map(bool, header))
            fits = width <= (len(header) if filled > 1 else _width(header))
            fits &= _width(header) <= widest and (width > 1 or len(words) < 3 or mentions > 0)
            if (mentions or not is_in_title) and (fits or self._heads_short(row, mentions)):
                found.append(((has_numbers, -mentions, _width(header) < width), row))
            elif not has_numbers and not is_comment(row[1]):
                is_in_title |= _width(header) > widest or (filled == 1 and " " in header[0])
        if not found:
            return []
        best = min(rank for rank, _ in found)
        nearest, *further = (row for rank, row in found if rank == best)
        for row in further:
            if row[0] < nearest[0] - 1 or not self._is_plainly_units(nearest[1]):
                break
            nearest = row
        return [nearest]

    def _may_be_header(self, header: list[str]) -> bool:
        """Rule out a row that can only be one of units or of data."""
        filled = [cell for cell in header if cell]
        if all(map(is_dashes, filled[1:] or filled)) or all(map(BRACKETED.fullmatch, filled)):
            return False
        return not any(map(_stands_for_number, filled)) or self._may_hold_numbers(header)

    def _may_hold_numbers(self, header: list[str]) -> bool:
        """Tell a header of coordinates from a first row of data whose first cell is missing."""
        return self.wanted.numeric_headings and _width(header) > 2 and not is_missing(header[0])

    def _heads_short(self, row: Row, mentions: int) -> bool:
        """Tell a header that has no heading for the row names from a title."""
        header, below = self._header(row[1]), self._below(row[0])
        if not all(header) or not _are_wider(below, header):
            return False
        if mentions or self._quotes_row_names(below):
            return True
        if below[0][0] > row[0] + 1 or is_comment(row[1]):
            return False
        count, numbers = self.wanted.count, _count(below[-1][1][1:])
        if not self._may_be_title(header):
            return count is None or count <= numbers or _are_row_names(below)
        is_phrase = " " in bare_name(header[0])
        is_cut = self.delimiter == "," and _may_be_decimals(below)
        return (count or 1) <= numbers and _are_row_names(below) and not (is_phrase or is_cut)

    def _may_be_title(self, header: list[str]) -> bool:
        return len(header) == 1 or self.delimiter == " "

    def _is_plainly_units(self, cells: list[str]) -> bool:
        """Single letters may be headings too, unless a full row of headings stands above them."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        is_full = len(filled) > 1 and self.delimiter != " "
        return all(map(is_unit, filled)) and (is_full or not all(map(_is_letter, filled)))

    def _header_within(self, body: list[Row], width: int) -> list[Row]:
        """Take the first rows, if they are a header that holds numbers."""
        top = body[0][1]
        if width == 1:
            return []
        if not top[0].strip() and _numbers_columns(top[1:]):
            is_single = len(body) > 1 and is_number(body[1][1][0])  # or more header rows follow
            if is_single or not self.wanted.numeric_headings:
                return body[:1] if all(cells[0].strip() for _, cells in body[1:]) else []
        if _numbers_columns(top) and _are_wider(body[1:], top) and _are_row_names(body[1:]):
            return body[:1]
        if not self._may_hold_numbers(top):
            return []

        def is_heading(row: Row) -> bool:  # not a row of units
            return not is_number(row[1][0]) and (_count(row[1]) > 0 or _width(row[1]) == 1)

        if any(is_number(cells[0]) for _, cells in body) and not is_number(top[0]):
            return list(takewhile(is_heading, body))
        pairs = zip(top, body[-1][1], strict=False)
        return body[:1] if any(not is_number(a) and is_number(last) for a, last in pairs) else []

    def _under(self, heads: list[Row]) -> Layout:
        """The layout below these header rows, past the rows of units."""
        start, sample, unknown = heads[-1][0], self._below(heads[-1][0]), None
        # Below several header rows, a data frame writes the name of its index on a line of its own.
        heads = [row for row in heads if _width(row[1]) > 1] or heads
        headers = [self._header(cells) for _, cells in heads]
        while len(sample) > 1 and _holds_units(sample[0][1], sample[1:], may_guess=not unknown):
            row = sample.pop(0)
            if not all(is_unit(cell) for cell in row[1] if cell.strip()):
                unknown = row
            start = row[0]
        layout = Layout(self.delimiter, headers, start, 0, heads[-1], sample, units=unknown)
        layout = self._with_row_names(layout)
        width = max(map(len, layout.headers))
        padded = [header + [""] * (width - len(header)) for header in layout.headers]
        return replace(layout, headers=padded, width=width)

    def _with_row_names(self, layout: Layout) -> Layout:
        """Settle which column lacks a heading, where the header is one short.

        R's `write.table` and pandas' `to_csv(index_label=False)` give none to the first.
        """
        header, sample = layout.header, layout.sample
        assert layout.above is not None
        doubt: InputError | None = InputError(
            f"line {layout.above[0]} has one heading fewer than there are columns, and the first "
            "column may hold row labels or data; give every column a heading"
        )
        if not _are_wider(sample, header):
            is_padded = sample and all(_width(cells) == _width(header) + 1 for _, cells in sample)
            if is_padded and header[0] and _counts_rows(sample) and len(header) > _width(header):
                return replace(layout, doubt=doubt)  # as after a spreadsheet has saved it again
            return replace(layout, has_row_names=not header[0] and self._quotes_row_names(sample))
        if self._quotes_row_names(sample):
            doubt = None
        elif self.delimiter == "," and len(header) == 1 and _may_be_decimals(sample):
            is_index = _counts_rows(sample) and sample[0][1][0] == "0"
            mark = self.wanted.decimal or (len(sample) < _TELLING_ROWS and ",")
            if mark == "," or not is_index:
                return layout
            doubt = None
            if not mark:
                doubt = DoubtfulMarkError(
                    f"line {sample[0][0]}: the comma may mark decimals or follow a row's number",
                    'give the decimal mark with `decimal="comma"` or `decimal="point"`',
                )
        elif _are_row_names(sample):
            is_indented = self.lines[layout.above[0] - 1].startswith("  ")  # as a frame is printed
            is_expected = self.wanted.count or self.wanted.found_in(header) or is_indented
            if is_expected or not (self._may_be_title(header) and _counts_rows(sample)):
                doubt = None
        headers = [["", *header] for header in layout.headers]
        return replace(layout, headers=headers, has_row_names=True, doubt=doubt)

    def _quotes_row_names(self, rows: list[Row]) -> bool:
        """Recognise R's row names, which are quoted where numbers are not."""
        name = re.compile(rf'\s*"([^",]*)"{re.escape(self.delimiter)}')
        texts = [self.lines[line - 1] for line, _ in rows]
        found = [match[1] for text in texts if (match := name.match(text))]
        if (
            not rows
            or len(set(found)) < len(rows)
            or any(re.search(r"\d[ '’]\d", f) for f in found)
        ):
            return False
        plain = re.sub(r'"[^"]*"', "", texts[0]).strip().split(self.delimiter)
        return any(map(is_number, plain))


def _holds_units(cells: list[str], below: list[Row], *, may_guess: bool) -> bool:
    """Tell a row of units from a bad row of data, by its cells above the columns of numbers.

    Words that are not known as units are taken for them only above two such columns or more.
    """
    filled = [cell for cell in cells if cell.strip()]
    numbers = next((row for _, row in below if any(map(is_number, row))), None)
    if numbers is None or len(filled) > len(numbers) or any(map(is_number, cells)):
        return False
    above = filled
    if len(cells) == len(numbers):
        above = [a for a, b in zip(cells, numbers, strict=True) if a.strip() and is_number(b)]
    words = [cell for cell in above if not is_bad_number(cell)]
    if not words or any(re.search(r"\d", cell) for cell in above if cell not in words):
        return False
    if all(map(is_unit, filled)):
        return True
    is_known = any(is_unit(word) and not is_dashes(word) for word in words)
    return may_guess and (is_known or (len(words) > 1 and not all(map(is_dashes, words))))


def _are_wider(rows: list[Row], header: list[str]) -> bool:
    """Whether every row of numbers has one cell more than the header, and not just an empty one."""
    numeric = [cells for _, cells in rows if any(map(is_number, cells))]
    return all(len(cells) == len(header) + 1 for cells in numeric) and any(
        _width(cells) > _width(header) for cells in numeric
    )


def _counts_rows(rows: list[Row]) -> bool:
    """Whether the numbers in the first column count the rows from 0 or 1, in any order."""
    numbers = [cells[0].strip() for _, cells in rows if is_number(cells[0])]
    counts = ({str(k + first) for k in range(len(numbers))} for first in (0, 1))
    return bool(numbers) and set(numbers) in counts


def _are_row_names(rows: list[Row]) -> bool:
    return _counts_rows(rows) or not any(is_number(cells[0]) for _, cells in rows)


def _may_be_decimals(rows: list[Row]) -> bool:
    """Whether each row is one number that a comma has cut in two."""
    return all(is_number(",".join(cells)) for _, cells in rows)


def _numbers_columns(cells: list[str]) -> bool:
    """Recognise 0, 1, 2, …, which pandas writes above unnamed columns."""
    return bool(cells) and cells == [str(k) for k in range(len(cells))]


def _look_like_a_frame(rows: list[Row], width: int) -> bool:
    """Whether a first row 0, 1, … would be out of keeping with these, as pandas writes floats.

    It writes none as a whole number. A single column and a tiny table must show more than that,
    since people type 0, 0.5, 1.0 too.
    """
    cells = [cell.strip() for _, row in rows for cell in row]
    if any(cell.strip("+-").isdecimal() for cell in cells):
        return False
    if width > 1 and len(cells) >= 2 * _TELLING_ROWS:
        return True
    if any(cell.strip() == f"{k}.0" for _, row in rows for k, cell in enumerate(row)):
        return True  # one number would be spelled in two ways in one column
    is_computed = any(sum(map(str.isdigit, cell)) > _MOST_TYPED_DIGITS for cell in cells)
    column = [0.0, *(read_number(cell.replace(",", "."), ".") or 0.0 for cell in cells)]
    return is_computed and (width > 1 or column not in (sorted(column), sorted(column)[::-1]))


def _is_letter(cell: str) -> bool:
    return len(cell) == 1 and cell.isalpha()


def _stands_for_number(cell: str) -> bool:
    return is_number(cell) or is_bad_number(cell)


def _count(cells: list[str]) -> int:
    """Count the numbers. In a single column, an unreadable one must not pass for the header."""
    return sum(map(_stands_for_number if len(cells) == 1 else is_number, cells))


def _width(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)


def _numeric_length(layout: Layout) -> tuple[int, int]:
    """How much of the sample is read as numbers. One column of decimal commas needs its header."""
    is_bare = layout.width == 1 and not layout.header
    numbers = [
        len(cell) + 1
        for _, cells in layout.sample
        if not "".join(cells[layout.width :]).strip()
        for cell in cells
        if is_number(cell) and not (is_bare and layout.delimiter != "," and "," in cell)
    ]
    return sum(numbers), len(numbers)
