"""A Python function as a source of numbers: called inside the box, and once a point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.formula.tracing import arguments

MAX_CALLS = 100_000


class Sampler:
    """Maps points (n, axes) to values (n, outputs).

    The axes are the variables that the function takes and that vary. It is handed one point at a
    time, since on arrays a function such as `np.linalg.norm([x, y])` silently means another thing.
    """

    def __init__(self, function: Callable[..., Any], box: Box) -> None:
        self._function, self._box = function, box
        markers = {name: object() for name in box}
        self._args, self._keywords = arguments(function, markers)
        passed = set(map(id, [*self._args, *self._keywords.values()]))
        self._name_of = {id(m): name for name, m in markers.items() if id(m) in passed}
        self.names = [name for name in self._name_of.values() if box[name][0] < box[name][1]]
        self.lo, self.hi = np.array([box[name] for name in self.names]).reshape(-1, 2).T
        self._known: dict[tuple[float, ...], Floats] = {}
        self._wrap: Callable[[float], object] = np.float64

    @property
    def calls(self) -> int:
        return len(self._known)

    def where(self, point: Floats) -> str:
        return ", ".join(f"{k}={float(v)!r}" for k, v in zip(self.names, point, strict=True))

    def __call__(self, points: Floats) -> Floats:
        keys = list(map(tuple, np.clip(points, self.lo, self.hi).tolist()))
        new = [key for key in dict.fromkeys(keys) if key not in self._known]
        if self.calls + len(new) > MAX_CALLS:
            raise UnreachableError(
                f"the function is not resolved by {MAX_CALLS:,} samples; "
                "raise the tolerance or shrink the box"
            )
        for key in new:
            self._known[key] = self._checked(self._call(key), key)
        return np.array([self._known[key] for key in keys])

    def _call(self, point: tuple[float, ...]) -> object:
        try:
            return self._apply(point)
        except Exception as error:
            if not self._known and isinstance(error, TypeError | IndexError):
                self._wrap = lambda value: np.array([value])  # it may take only arrays
                try:
                    return self._apply(point)
                except Exception:
                    pass
            raise InputError(
                f"the function raised {type(error).__name__} at {self._place(point)}: "
                f"{error!s:.200}"
            ) from error

    def _apply(self, point: tuple[float, ...]) -> object:
        values = dict(zip(self.names, point, strict=True))

        def value(marker: object) -> object:
            name = self._name_of.get(id(marker))
            return marker if name is None else self._wrap(values.get(name, self._box[name][0]))

        keywords = {key: value(marker) for key, marker in self._keywords.items()}
        return self._function(*map(value, self._args), **keywords)

    def _checked(self, result: object, point: tuple[float, ...]) -> Floats:
        values = _numbers(result)
        first = next(iter(self._known.values()), values)
        if values is None or first is None or not values.size:
            problem = "return a real number, or a tuple, list or array of them"
        elif len(values) != len(first):
            problem = f"elsewhere it returns {len(first)} value(s)"
        elif not np.isfinite(values).all():
            problem = "it must be finite on the whole box, so shrink the box"
        else:
            return values
        raise InputError(f"the function returned {result!s:.60} at {self._place(point)}; {problem}")

    def _place(self, point: tuple[float, ...]) -> str:
        return self.where(np.array(point)) or "the box's one point"


def _numbers(result: object) -> Floats | None:
    """A flat copy of real numbers; None for anything else."""
    try:
        if isinstance(result, list | tuple):
            result = np.concatenate([np.ravel(item) for item in result])
        array = np.ravel(np.asarray(result))
        if array.dtype.kind == "O":
            return np.array([float(item) for item in array])
        return array.astype(np.float64) if array.dtype.kind in "biuf" else None
    except (TypeError, ValueError, OverflowError):
        return None
