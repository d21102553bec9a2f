"""Arrays that come one for each snapshot, as numbered steps or MATLAB's cells, joined into one."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Block
from netwright.rom.snapshots.lazy import Lazy, Source, in_one_piece
from netwright.rom.snapshots.reading.variables import Steps, Variable, matches
from netwright.rom.snapshots.sampling import PARAMETER_NAMES

_MIN_STEPS = 4
# The last number of a name. DOLFINx writes 0.25 as 0_25, others as 0p25, and Fortran has 2.5D-01.
_NUMBERED = re.compile(
    r"(?P<prefix>.*?)(?P<sign>[-+]?)"
    r"(?P<number>(?:\d+(?:[_p,]\d+|\.\d*)?|(?<![^\W_])\.\d+)(?:[eE][-+]?\d+|[dD][-+]\d+)?)"
    r"(?P<suffix>\D*)"
)
_AS_FLOAT = str.maketrans("_p,dD", "...ee")


def stacked(parts: Sequence[Variable], *, squeeze: bool = False) -> Variable:
    """Join arrays of one shape along a new first axis; `squeeze` drops their axes of length 1."""
    first, *others = views = [part.array for part in parts]
    kept = [k for k, length in enumerate(first.shape) if length != 1 or not squeeze]
    shape = (len(parts), *(first.shape[k] for k in kept))

    def read(block: Block) -> Any:
        steps = []
        for view in views[block[0]]:
            with view.source.opened() as read_step:
                steps.append(read_step(block[1:]))
        return np.stack(steps)

    is_alike = all((v.groups, v.source.shape) == (first.groups, first.source.shape) for v in others)
    if is_alike and all(view.source.has_parts for view in views):
        stored, chunks = (len(parts), *first.source.shape), (1, *first.source.chunks)
        source = Source(
            stored,
            chunks,
            first.dtype,
            lambda: nullcontext(read),
            absent_chunks=lambda: sum(view.source.absent_chunks() for view in views),
        )
        stack = Lazy(source, ((0,), *(tuple(k + 1 for k in group) for group in first.groups)))
        dropped = [k + 1 for k in range(len(first.groups)) if k not in kept]
        stack = stack.regrouped([[0, *dropped], *([k + 1] for k in kept)])
    else:
        stack = in_one_piece(shape, lambda: [view.read().reshape(shape[1:]) for view in views])
    return Variable(stack, by_columns=parts[0].by_columns)


def refusing(count: int, cause: str) -> Variable:
    """Stand for arrays that cannot be joined, which matters only if they are asked for."""

    def read() -> Any:
        raise InputError(cause)

    return Variable(in_one_piece((count,), read))


def with_steps_stacked(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Offer u/0, u/1, … or t_0.5/u, t_1/u, … as one array, in the order of their numbers."""
    series = _series(variables)
    in_group = Counter(group for group, _, _, rest in series if not rest)
    result = dict(variables)
    for (group, prefix, _, rest), steps in series.items():
        stem = prefix.rstrip("_-=. ")
        if not rest and (in_group[group] == 1 if group else PARAMETER_NAMES.fullmatch(stem)):
            stem = ""
        name = "/".join(part for part in (group, stem, rest) if part) or "u"
        if name in result or (not group and not rest and matches(variables, name)):
            continue
        stack = _in_order(variables, steps)
        # Outside any group, u1, u2, … may as well be fields or parameters, so they come first.
        result[name] = replace(stack, is_hidden=not group and not rest)
        if rest or (group and stack.steps):
            result |= {key: replace(variables[key], is_hidden=True) for key in steps}
    return result


def _series(variables: dict[str, Variable]) -> dict[tuple[str, ...], dict[str, re.Match[str]]]:
    """Sort the names that differ only in one number by group, prefix, suffix and what follows."""
    found: dict[tuple[str, ...], dict[str, re.Match[str]]] = defaultdict(dict)
    choices: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for name in variables:
        parts = name.split("/")
        last = len(parts) - 1
        for k in (*reversed(range(last)), last):
            if match := _NUMBERED.fullmatch(parts[k]):
                group, rest = "/".join(parts[:k]), "/".join(parts[k + 1 :])
                found[key := (group, match["prefix"], match["suffix"], rest)][name] = match
                is_step = k == last and not match["prefix"]  # in run_1/0.5, unlike step_1/u2
                choices[name].insert(0 if is_step else len(choices[name]), key)
    series: dict[tuple[str, ...], dict[str, re.Match[str]]] = defaultdict(dict)
    for name, keys in choices.items():
        if chosen := next((key for key in keys if len(found[key]) >= _MIN_STEPS), None):
            series[chosen][name] = found[chosen][name]
    return {key: steps for key, steps in series.items() if len(steps) >= _MIN_STEPS}


def _in_order(variables: dict[str, Variable], steps: dict[str, re.Match[str]]) -> Variable:
    names = list(steps)
    for name in names:
        if (shape := variables[name].shape) != variables[names[0]].shape:
            return refusing(
                len(names),
                f"the step {name} has shape {shape}, but {names[0]} has "
                f"{variables[names[0]].shape}; save every step on one grid",
            )
    readings, is_counted, is_certain = _readings(list(steps.values()))
    order = np.argsort(readings[0], kind="stable")
    names = [names[k] for k in order]
    for k in np.flatnonzero(np.diff(readings[0][order]) == 0)[:1]:
        return refusing(
            len(names),
            f"the steps {names[k]} and {names[k + 1]} have the same number, so their order is "
            f"unknown; rename or remove one",
        )
    found = Steps(tuple(names), tuple(r[order] for r in readings), is_counted, is_certain)
    return replace(stacked([variables[name] for name in names]), steps=found)


def _readings(names: list[re.Match[str]]) -> tuple[list[Floats], bool, bool]:
    """Give what the numbers may mean, whether they are integers, and whether their order is sure.

    A hyphen that all names have after a word may be a minus sign, or not. An underscore may be a
    decimal point, or stand between two integers.
    """
    texts = [match["number"] for match in names]
    signs = np.array([-1.0 if match["sign"] == "-" else 1.0 for match in names])
    sizes = np.array([float(text.translate(_AS_FLOAT)) for text in texts])
    is_counted, is_certain = all(map(str.isdigit, texts)), True
    if all(re.fullmatch(r"\d+_\d+", text) for text in texts):
        firsts, seconds = zip(*(text.split("_") for text in texts), strict=True)
        pairs = np.array([firsts, seconds], dtype=float)
        is_padded = len(set(map(len, seconds))) == 1
        is_decimal = is_padded or not any(len(s) > 1 and s.endswith("0") for s in seconds)
        if not is_decimal and len(set(firsts)) == 1:
            sizes, is_counted = pairs[1], True
        else:
            is_certain = bool((np.lexsort(pairs[::-1]) == np.argsort(sizes)).all())
    if names[0]["prefix"][-1:].isalnum() and (signs < 0).all():
        return [sizes, -sizes], is_counted, False
    return [signs * sizes], is_counted, is_certain


def paired(
    fields: dict[str, Variable], params: dict[str, Variable], tables: dict[str, Floats]
) -> dict[str, Variable]:
    """Bring stacked `fields` into the order of `tables`, some of which were read from `params`."""
    series = {name: v.steps for name, v in (fields | params).items() if v.steps}
    result = dict(fields)
    for name, field in fields.items():
        count = field.shape[0] if field.shape else 0
        columns = [
            column
            for table in tables.values()
            for column in (table.T if len(table) == count else table)
            if len(column) == count
        ]
        order = None
        if field.steps:
            group = name.rpartition("/")[0]
            beside = [key for key in series if group and key.rpartition("/")[0] == group]
            for key in [key for key in series if key in fields or key in beside]:
                _check_same_steps(field.steps, series[key])
            is_paired = any(_is_same(field.steps, series[key]) for key in series if key in params)
            order = _order_of_steps(field.steps, columns) if columns and not is_paired else None
        elif len(field.cells) > 1:
            meshes = (v.cells or tuple(n for n in v.shape if n != 1) for v in params.values())
            if columns and field.cells not in meshes:
                order = _order_of_cells(name, field, columns)
        if order is not None:
            result[name] = replace(field, array=field.array.moved(0, np.argsort(order)))
    return result


def _is_same(one: Steps, other: Steps) -> bool:
    return np.array_equal(one.readings[0], other.readings[0])


def _check_same_steps(one: Steps, other: Steps) -> None:
    if len(one.names) == len(other.names) and not _is_same(one, other):
        k = int(np.argmax(one.readings[0] != other.readings[0]))
        raise InputError(
            f"the steps differ: {one.names[k]} would go with {other.names[k]}; "
            f"save every variable at the same steps"
        )


def _order_of_steps(steps: Steps, columns: list[Floats]) -> Ints | None:
    """Give the step of each row of parameters, unless they go in the order of the numbers."""
    numbers = steps.readings[0]
    is_index = steps.is_counted and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    orders = set()
    for reading in steps.readings[int(is_index) :]:
        ascending = np.sort(reading)
        gaps = np.diff(ascending, prepend=-np.inf, append=np.inf)
        rounding = 0 if steps.is_counted else np.minimum(gaps[:-1], gaps[1:]) / 2
        for column in columns:
            if np.allclose(np.sort(column), ascending, rtol=1e-12, atol=rounding):
                orders.add(tuple(np.argsort(reading)[np.argsort(np.argsort(column))]))
    if len(orders) == 1:
        return np.array(orders.pop())
    rises = any((np.diff(column) > 0).all() for column in columns)
    if not orders and (steps.is_counted or (steps.is_certain and rises)):
        return None
    raise InputError(
        f"the order of the steps {', '.join(steps.names[:3])}, … is unknown: their numbers are "
        f"the values of {'several parameters' if orders else 'no parameter'}; name each step by "
        f"its time, or by its row of the parameters"
    )


def _order_of_cells(name: str, field: Variable, columns: list[Floats]) -> Ints | None:
    """Go by the order in which more parameters form a mesh, or else by columns, as u(:) does."""
    cells = field.cells

    def meshes(order: Any) -> int:
        arrays = [column.reshape(cells, order=order) for column in columns if np.ptp(column)]
        return sum(not np.ptp(array, axis=k).any() for array in arrays for k in range(len(cells)))

    by_rows, by_columns = meshes("C"), meshes("F")
    if by_rows == by_columns and not field.by_columns:
        raise InputError(
            f"the order of the cells of {name} is ambiguous: MATLAB did not write the file, and "
            f"the parameters may list them by rows or by columns; save each parameter as an array "
            f"of the shape {cells}, or the cells as one list"
        )
    if by_rows <= by_columns:
        return None
    return np.arange(np.prod(cells)).reshape(cells, order="F").ravel()


def listed_by_cell(cells: tuple[int, ...], params: dict[str, Any]) -> dict[str, Any]:
    """List for each cell the parameters that come as mesh arrays, or as a vector for each axis."""
    if len(cells) < 2:
        return params
    listed = dict(params)
    shapes = {name: np.squeeze(values).shape for name, values in params.items()}
    for name, values in params.items():
        if shapes[name] == cells and name.casefold() not in ("params", "parameters"):
            listed[name] = np.ravel(values, order="F")
    along = [[name for name in params if shapes[name] == (length,)] for length in cells]
    if len(set(cells)) == len(cells) and all(len(names) == 1 for names in along):
        meshes = np.meshgrid(*(params[name] for (name,) in along), indexing="ij")
        listed |= {name: mesh.ravel("F") for (name,), mesh in zip(along, meshes, strict=True)}
    return listed
