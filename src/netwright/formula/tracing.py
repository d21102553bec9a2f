"""Find the formula of a Python function by calling it once on tracers.

A tracer passes for a number inside NumPy code, and records what is done to it.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from inspect import Parameter, signature
from typing import Any, NoReturn

import numpy as np

from netwright.arguments import check_places
from netwright.errors import InputError
from netwright.formula.spellings import text_names
from netwright.formula.writing import (
    Text,
    call,
    check_written,
    difference,
    is_number,
    negative,
    number,
    power,
    product,
    quotient,
    total,
    write,
)

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ONE, _TWO = Text("1"), Text("2")
_HORNER_DEGREE = 50  # Horner's rule nests one level for each degree
_BRANCH = (
    "it compares or branches on a value (if, np.where, the builtin max or min, np.max of a "
    "list); write that with np.maximum, np.minimum, np.clip or np.abs of single values"
)
_CONVERT = (
    "it turns a value into a plain number (float(), int(), the math module, an array of dtype "
    "float); use NumPy's functions, such as np.sin for math.sin, and leave the dtype open"
)
_NAMES_OF_BRANCHES = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


class Untraceable(InputError):
    """A Python function does something that no formula can say."""


# The refusals of the trace in progress, kept in case the traced code swallows one.
_refusals: ContextVar[list[Untraceable]] = ContextVar("refusals")


def trace(function: Callable[..., Any], names: Sequence[str]) -> list[str]:
    """The text of each value that `function` returns, in the variables `names`."""
    args, keywords = arguments(function, {name: _leaf(Text(name)) for name in names})
    refused: list[Untraceable] = []
    token = _refusals.set(refused)
    try:
        outputs = list(_outputs(function(*args, **keywords)))
    except InputError:
        raise
    except Exception as error:
        if refused:
            raise refused[0] from None
        raise Untraceable(
            f"cannot trace the function: it raised {type(error).__name__}: {error!s:.200}; "
            "write it with operators and NumPy ufuncs on single values"
        ) from error
    finally:
        _refusals.reset(token)
    if refused:  # caught on the way, so what came back is not what numbers would give
        raise refused[0]
    texts, length = [], 0
    for output in outputs:
        texts.append(output.written(frozenset(names)))
        check_written(length := length + len(texts[-1]))
    return texts


def arguments(
    function: Callable[..., Any], values: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Match by name if the box names every parameter that needs a value, else by position."""
    in_order = list(values.values())
    listed = ", ".join(values)[:80]
    if isinstance(function, np.ufunc):
        if function.nin != len(values):
            raise InputError(
                f"{function.__name__} takes {function.nin} argument(s) but the box has "
                f"{len(values)} ({listed}); wrap it in a function that says which to use"
            )
        return in_order, {}
    try:
        expected = signature(function)
    except (TypeError, ValueError):  # many built-in functions have none
        return in_order, {}

    kinds = {p.kind for p in expected.parameters.values()}
    parameters = [p for p in expected.parameters.values() if p.kind not in _VARIADIC]
    named = {p.name for p in parameters if p.name in values}
    required = {p.name for p in parameters if p.default is p.empty}
    by_name = required <= named and (bool(named) or not parameters)
    if by_name and (len(named) == len(values) or Parameter.VAR_POSITIONAL not in kinds):
        leading = {p.name: p.default for p in parameters if p.kind == p.POSITIONAL_ONLY}
        passed = values if Parameter.VAR_KEYWORD in kinds else named
        return (
            [values.get(name, default) for name, default in leading.items()],
            {
                name: value
                for name, value in values.items()
                if name in passed and name not in leading
            },
        )
    try:
        expected.bind(*in_order)
    except TypeError:
        raise InputError(
            f"the function takes ({', '.join(expected.parameters):.80}) but the box has "
            f"({listed}); give it one parameter for each variable"
        ) from None
    check_places(
        [p.name for p in parameters if p.kind != p.KEYWORD_ONLY],
        list(values),
        "the parameter",
        f"name the function's parameters after the variables ({listed})",
    )
    return in_order, {}


def _outputs(result: object) -> Iterator["Tracer"]:
    if isinstance(result, Tracer) or is_number(result):
        yield _tracer_of(result)
    elif isinstance(result, list | tuple | np.ndarray):
        for item in result.flat if isinstance(result, np.ndarray) else result:
            yield from _outputs(item)
    else:
        raise InputError(
            f"the function returned {type(result).__name__}; "
            "return a number, or a tuple, list or array of numbers"
        )


# The formula that each ufunc of NumPy and of scipy.special stands for.
UFUNCS: dict[str, Callable[..., Text]] = {
    **{ufunc: partial(call, name) for ufunc, name in text_names(lambda names: names.numpy).items()},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: product(x, number(math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: product(x, number(180 / math.pi))),
    "add": total,
    "subtract": difference,
    "multiply": product,
    "divide": quotient,
    "negative": negative,
    "reciprocal": partial(quotient, _ONE),
    "square": lambda x: power(x, _TWO),
    "exp10": partial(power, Text("10")),
    "logaddexp2": lambda a, b: call("log2", total(power(_TWO, a), power(_TWO, b))),
    "log_expit": lambda x: call("log", call("sigmoid", x)),
    "logit": lambda x: call("log", quotient(x, difference(_ONE, x))),
}


def _refuse(reason: str) -> NoReturn:
    error = Untraceable(f"cannot trace the function: {reason}")
    _refusals.get([]).append(error)
    raise error


def _leaf(text: Text) -> "Tracer":
    return Tracer(lambda: text)


def _tracer_of(value: object) -> "Tracer":
    return value if isinstance(value, Tracer) else _leaf(number(value))


def _apply(name: str, *values: Any) -> Any:
    """One ufunc on single values."""
    if name == "clip":
        x, lo, hi = values
        return _apply("minimum", _apply("maximum", x, lo), hi)
    if name in ("maximum", "fmax", "minimum", "fmin"):
        neutral = -math.inf if "max" in name else math.inf
        kept = [v for v in values if not (v is None or (is_number(v) and v == neutral))]
        if len(kept) == 1:
            return kept[0]
    return Tracer(UFUNCS[name], *map(_tracer_of, values))


def _plain(value: Any) -> Any:
    """The same values in containers that NumPy does not hand back to this module."""
    if isinstance(value, Tracer | TracerArray):
        return np.asarray(value, object)
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value


def _traced(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(TracerArray) if value.ndim else value.item()
    return value


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    inputs = tuple(np.asarray(value, object) for value in inputs)
    options = {key: _plain(value) for key, value in options.items()}
    if ufunc.signature:  # matmul and its kin need only + and *
        return _traced(getattr(ufunc, method)(*inputs, **options))
    if name in _NAMES_OF_BRANCHES:
        _refuse(_BRANCH)
    homes = (np, sys.modules.get("scipy.special"))
    if name != "clip" and not (name in UFUNCS and any(getattr(h, name, 0) is ufunc for h in homes)):
        _refuse(f"formulas have no function {name}; rewrite it with elementary functions")
    if method == "reduce" and options.get("axis", 0) is None and not options.get("keepdims"):
        inputs, options = (inputs[0].ravel(),), {**options, "axis": 0}
    each = np.frompyfunc(partial(_apply, name), ufunc.nin, 1)
    return _traced(getattr(each, method)(*inputs, **options))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lo, hi = min if a_min is None else a_min, max if a_max is None else a_max
    return _traced(np.frompyfunc(partial(_apply, "clip"), 3, 1)(_plain(a), _plain(lo), _plain(hi)))


def _polyval(p: Any, x: Any) -> Any:
    first, *rest = list(p) or [0]
    if len(rest) > _HORNER_DEGREE:
        return sum(c * x**k for k, c in enumerate([*rest[::-1], first]))
    for coefficient in rest:
        first = first * x + coefficient
    return first


def _full_like(value: float, a: Any, fill_value: Any = None, **_: Any) -> Any:
    return _traced(np.full(np.shape(a), value if fill_value is None else fill_value, object))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.polyval: _polyval,
    np.zeros_like: lambda a, *_, **__: _full_like(0.0, a),
    np.ones_like: lambda a, *_, **__: _full_like(1.0, a),
    np.full_like: partial(_full_like, 0.0),
    np.max: lambda a, axis=None, **more: np.maximum.reduce(a, axis, **more),
    np.min: lambda a, axis=None, **more: np.minimum.reduce(a, axis, **more),
}
_FUNCTIONS |= {np.amax: _FUNCTIONS[np.max], np.amin: _FUNCTIONS[np.min]}


def _array_function(_: Any, /, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if func in _FUNCTIONS:
        return _FUNCTIONS[func](*args, **kwargs)
    return _traced(func(*_plain(args), **{key: _plain(v) for key, v in kwargs.items()}))


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        if all(isinstance(value, Tracer) or is_number(value) for value in operands):
            return _apply(name, *operands)
        if isinstance(operands[not reflected], np.ndarray | list | tuple):
            return _array_ufunc(None, getattr(np, name), "__call__", *operands)
        return NotImplemented

    return method


def _refusal(reason: str) -> Callable[..., Any]:
    return lambda *_: _refuse(reason)


class Tracer:
    """One real value, known by the `rule` that writes its formula from those of its `operands`."""

    __slots__ = ("operands", "rule")
    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function
    shape, ndim, size, dtype = (), 0, 1, np.dtype(object)

    def __init__(self, rule: Callable[..., Text], *operands: "Tracer") -> None:
        self.rule, self.operands = rule, operands

    def written(self, names: frozenset[str] = frozenset()) -> str:
        def combine(node: Tracer, done: Mapping[int, Text]) -> Text:
            return node.rule(*(done[id(operand)] for operand in node.operands))

        return write(self, lambda node: node.operands, combine, names)

    def __repr__(self) -> str:
        return f"<traced {self.written():.60}>"

    def __getattr__(self, name: str) -> Any:
        # On an array of objects, np.sin calls the method `sin` of each, and so on.
        if name in UFUNCS:
            return partial(_apply, name, self)
        if name in ("clip", "sum", "copy", "conj"):
            return partial(getattr(np, name), self)
        if name == "real":
            return self
        raise AttributeError(f"a traced value has no attribute {name!r}")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusal(_BRANCH)
    __float__ = __int__ = __index__ = __complex__ = _refusal(_CONVERT)
    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = __round__ = __floor__ = __ceil__ = _refusal(
        "%, // and rounding jump, and a ReLU network is continuous; leave them out"
    )
    __xor__ = __rxor__ = _refusal("^ is not a power in Python; write **")


class TracerArray(np.ndarray[Any, np.dtype[Any]]):
    """An array of tracers and numbers, on which every known ufunc works element by element."""

    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function
