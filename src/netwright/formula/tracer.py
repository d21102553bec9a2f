"""A tracer passes for a number inside Python and NumPy code, and records what is done to it."""

import math
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from netwright.errors import InputError
from netwright.formula.spellings import text_names
from netwright.formula.writing import (
    Text,
    all_of,
    any_of,
    beta,
    call,
    comparison,
    difference,
    is_number,
    negation,
    negative,
    number,
    pi,
    power,
    product,
    quotient,
    total,
    write,
)

MAX_PATHS = 64
# A path that compares more quantities than this is most often a loop that tests for convergence,
# whose result is better sampled than unrolled.
MAX_QUANTITIES = 6

_ONE, _TWO = Text("1"), Text("2")
_HORNER_DEGREE = 50  # Horner's rule nests one level for each degree
_CONVERT = (
    "it turns a value into a plain number (float(), int(), the math module, an array of dtype "
    "float); use NumPy's functions, such as np.sin for math.sin, and leave the dtype open"
)
_JUMPS = "%, // and rounding jump again and again; write the pieces that you need with np.where"


class Untraceable(InputError):
    """A Python function does something that no formula can say."""


@dataclass(frozen=True)
class Threshold:
    """The comparison of a quantity, which is a tracer or the difference of two, with a number."""

    quantity: tuple[int, ...]  # the ids of its tracers
    level: Fraction
    relation: str  # the name of its ufunc
    sign: int  # -1 if the level stands on the left

    @staticmethod
    def of(relation: str, left: "Tracer", right: "Tracer") -> "Threshold":
        sign = (
            -1 if (left.value is not None, id(left)) > (right.value is not None, id(right)) else 1
        )
        first, second = (left, right)[::sign]
        if second.value is None:
            return Threshold((id(first), id(second)), Fraction(0), relation, sign)
        return Threshold((id(first),), second.value, relation, sign)

    def holds(self, value: Fraction) -> bool:
        return bool(getattr(np, self.relation)(self.sign * (value - self.level), 0))


@dataclass
class Trace:
    """The state of one trace. Equal values are one tracer, so that paths share what they can."""

    names: frozenset[str]
    nodes: dict[Hashable, "Tracer"] = field(default_factory=dict)
    decisions: dict[int, tuple["Tracer", bool]] = field(default_factory=dict)  # on this path, by id
    refusals: list[Untraceable] = field(default_factory=list)  # the traced code may swallow one
    errors: list[Exception] = field(default_factory=list)  # that numbers might not have raised
    paths: int = 1
    open_equations: int = 0
    has_compared: bool = False

    def leaf(self, text: Text) -> "Tracer":
        return self.nodes.setdefault(text.words, Tracer(lambda: text))

    def node(self, rule: Callable[..., Text], *operands: "Tracer") -> "Tracer":
        return self.nodes.setdefault((rule, *map(id, operands)), Tracer(rule, *operands))

    def decide(self, condition: "Tracer") -> bool:
        """The truth of a condition on this path. One that is open is true, until a later run."""
        if id(condition) in self.decisions:
            return self.decisions[id(condition)][1]
        if (truth := self._implied(condition)) is not None:
            return truth
        met = (condition, *(each for each, _ in self.decisions.values()))
        quantities = {each.threshold.quantity if each.threshold else id(each) for each in met}
        self.paths += 1
        if self.paths > MAX_PATHS or len(quantities) > MAX_QUANTITIES:
            refuse(
                f"its `if`s, max and min make more than {MAX_PATHS} paths, or compare more than "
                f"{MAX_QUANTITIES} quantities on one; write them with np.where and np.maximum, "
                "and a loop that runs until it converges with netwright.root"
            )
        self.decisions[id(condition)] = condition, True
        return True

    def _implied(self, condition: "Tracer") -> bool | None:
        """What the decisions on the same quantity imply, as x < 1 does for x >= 2.

        Each is constant between the levels, so the levels and a value in each gap are all to try.
        """
        if (new := condition.threshold) is None:
            return None
        known = [
            (each.threshold, truth)
            for each, truth in self.decisions.values()
            if each.threshold and each.threshold.quantity == new.quantity
        ]
        levels = sorted({new.level, *(old.level for old, _ in known)})
        tried = [
            levels[0] - 1,
            *levels,
            *((a + b) / 2 for a, b in pairwise(levels)),
            levels[-1] + 1,
        ]
        possible = (v for v in tried if all(old.holds(v) == truth for old, truth in known))
        truths = set(map(new.holds, possible))
        return truths.pop() if len(truths) == 1 else None


TRACE: ContextVar[Trace] = ContextVar("trace")


def _state() -> Trace:
    if (state := TRACE.get(None)) is None:
        raise Untraceable(
            "cannot trace the function: it uses a value in another thread, or after its call; "
            "compute the result in the call itself"
        )
    return state


_RELATIONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_RELATIONS |= {"greater": ">", "greater_equal": ">="}
# Ufuncs of conditions. The logical ones take any number but 0 as true.
_LOGIC: dict[str, Callable[..., Text]] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), all_of),
    **dict.fromkeys(("logical_or", "bitwise_or"), any_of),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), partial(comparison, "!=")),
    **dict.fromkeys(("logical_not", "invert"), negation),
}
_KEEP_CONDITIONS = ("multiply", "maximum", "fmax", "minimum", "fmin", "absolute")
_WHERE = partial(call, "where")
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
    "log_ndtr": lambda x: call("log", call("normcdf", x)),
    "erfcx": lambda x: product(call("exp", power(x, _TWO)), call("erfc", x)),
    "xlog1py": lambda x, y: product(x, call("log1p", y)),
    "rel_entr": lambda x, y: call("xlogy", x, quotient(x, y)),
    "beta": beta,
    "loggamma": partial(call, "lgamma"),
    "_lambertw": partial(call, "lambertw"),  # what scipy.special.lambertw calls
    "yn": partial(call, "bessely"),
    "kn": partial(call, "besselk"),
    **{f"{k}{n}": partial(call, f"bessel{k}", number(n)) for k in "jyik" for n in (0, 1)},
    **{name: partial(comparison, relation) for name, relation in _RELATIONS.items()},
    **_LOGIC,
}


def refuse(reason: str) -> NoReturn:
    error = Untraceable(f"cannot trace the function: {reason}")
    _state().refusals.append(error)
    raise error


@contextmanager
def noting_errors() -> Iterator[None]:
    """Keep an error that may be due to tracing: code that catches it leaves the path of numbers."""
    try:
        yield
    except Exception as error:
        _state().errors.append(error)
        raise


def tracer_of(value: object) -> "Tracer":
    if isinstance(value, Tracer):
        return value
    with noting_errors():
        leaf = _state().leaf(text := number(value))
    leaf.value = Fraction(text.words)
    return leaf


def _is_condition(value: object) -> bool:
    return value.is_condition if isinstance(value, Tracer) else isinstance(value, bool | np.bool_)


def _condition(value: Any) -> "Tracer":
    """A value's truth: any number but 0 is true."""
    if not isinstance(value, Tracer):
        return tracer_of(int(bool(value)))
    condition: Tracer = value if value.is_condition else _apply("not_equal", value, 0)
    return condition


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if not isinstance(condition, Tracer):
        return if_true if condition else if_false
    result = _state().node(_WHERE, _condition(condition), tracer_of(if_true), tracer_of(if_false))
    result.is_condition |= _is_condition(if_true) and _is_condition(if_false)
    return result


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
    if name in ("xlogy", "xlog1py", "rel_entr") and is_number(values[0]) and values[0] == 0:
        return 0.0
    if name in _RELATIONS and any(isinstance(v, float) and math.isinf(v) for v in values):
        return getattr(np, name)(*(v if is_number(v) else 0 for v in values))  # as in x < np.inf
    if name == "_lambertw":
        values, branch = values[:1], values[1]
        if not (is_number(branch) and branch == 0):
            refuse("formulas have only the principal branch of lambertw; use netwright.root")
    on_conditions = all(map(_is_condition, values))
    if name == "bitwise_xor" and not on_conditions:
        refuse("^ is not a power in Python; write **")
    if name in _LOGIC and not (on_conditions or name.startswith("logical")):
        refuse("&, | and ~ take comparisons; put each in parentheses, as in (x > 0) & (y > 0)")
    if name == "add" and on_conditions:
        refuse("two comparisons add up to 1 in NumPy and 2 in Python; write a | b, or 1*a + b")
    if name in _KEEP_CONDITIONS and on_conditions:  # as on NumPy's booleans
        name = "logical_or" if "max" in name else "logical_and"
    state, is_condition = _state(), name in _LOGIC or name in _RELATIONS
    state.has_compared |= is_condition
    result = state.node(UFUNCS[name], *map(_condition if name in _LOGIC else tracer_of, values))
    result.is_condition = is_condition
    if name in _RELATIONS:
        result.threshold = Threshold.of(name, *result.operands)
    return result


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


def _each(function: Callable[..., Any], *values: Any) -> Any:
    """A function of single values, broadcast over arrays and lists."""
    arrays = (np.asarray(value, object) for value in values)
    return _traced(np.frompyfunc(function, len(values), 1)(*arrays))


@noting_errors()
def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    inputs = tuple(np.asarray(value, object) for value in inputs)
    options = {key: _plain(value) for key, value in options.items()}
    if ufunc.signature:  # matmul and its kin need only + and *
        return _traced(getattr(ufunc, method)(*inputs, **options))
    if name in ("floor", "ceil", "rint", "trunc", "remainder", "fmod", "floor_divide"):
        refuse(f"it calls {name}: {_JUMPS}")
    homes = (np, *map(sys.modules.get, ("scipy.special", "scipy.special._ufuncs")))
    if name != "clip" and not (name in UFUNCS and any(getattr(h, name, 0) is ufunc for h in homes)):
        refuse(f"formulas have no function {name}; rewrite it with elementary functions")
    if method == "reduce" and options.get("axis", 0) is None and not options.get("keepdims"):
        inputs, options = (inputs[0].ravel(),), {**options, "axis": 0}
    each = np.frompyfunc(partial(_apply, name), ufunc.nin, 1)
    return _traced(getattr(each, method)(*inputs, **options))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lo, hi = min if a_min is None else a_min, max if a_max is None else a_max
    return _each(partial(_apply, "clip"), a, lo, hi)


def _polyval(p: Any, x: Any) -> Any:
    first, *rest = list(p) or [0]
    if len(rest) > _HORNER_DEGREE:
        return sum(c * x**k for k, c in enumerate([*rest[::-1], first]))
    for coefficient in rest:
        first = first * x + coefficient
    return first


def _full_like(value: float, a: Any, fill_value: Any = None, **_: Any) -> Any:
    return _traced(np.full(np.shape(a), value if fill_value is None else fill_value, object))


def _where(condition: Any, x: Any, y: Any) -> Any:
    return _each(where, condition, x, y)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Any:
    """Unlike in np.select, the last condition that holds gives the value."""
    is_single = not np.ndim(condlist) or (np.ndim(x) and not np.ndim(condlist[0]))
    conditions = [condlist] if is_single else list(condlist)
    values = [f(x, *args, **keywords) if callable(f) else f for f in funclist]
    default = values.pop() if len(values) == len(conditions) + 1 else 0
    return _select(conditions[::-1], values[::-1], default)


def _sinc(x: Any) -> Any:
    angle = _state().leaf(pi(_state().names)) * x
    return np.sin(angle) / angle


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.select: _select,
    np.piecewise: _piecewise,
    np.sinc: _sinc,
    np.i0: lambda x: _each(partial(_apply, "i0"), x),
    np.clip: _clip,
    np.polyval: _polyval,
    np.zeros_like: lambda a, *_, **__: _full_like(0.0, a),
    np.ones_like: lambda a, *_, **__: _full_like(1.0, a),
    np.full_like: partial(_full_like, 0.0),
    np.max: lambda a, axis=None, **more: np.maximum.reduce(a, axis, **more),
    np.min: lambda a, axis=None, **more: np.minimum.reduce(a, axis, **more),
}
_FUNCTIONS |= {np.amax: _FUNCTIONS[np.max], np.amin: _FUNCTIONS[np.min]}


@noting_errors()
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
        if name in ("equal", "not_equal") and not isinstance(operands[1], str | None):
            refuse(f"it compares a value with {type(operands[1]).__name__}; compare numbers")
        return NotImplemented

    return method


def _refusal(reason: str) -> Callable[..., Any]:
    return lambda *_: refuse(reason)


class Tracer:
    """One real value, known by the `rule` that writes its formula from those of its `operands`."""

    __slots__ = ("is_condition", "operands", "rule", "threshold", "unknown", "value")
    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function
    shape, ndim, size, dtype = (), 0, 1, np.dtype(object)

    def __init__(self, rule: Callable[..., Text], *operands: "Tracer") -> None:
        self.rule, self.operands = rule, operands
        self.is_condition = False
        self.value: Fraction | None = None  # of a number
        self.threshold: Threshold | None = None  # of a comparison
        self.unknown: str | None = None  # the name of the one that this is, or solves for

    def written(self, names: frozenset[str]) -> str:
        def combine(node: Tracer, done: Mapping[int, Text]) -> Text:
            return node.rule(*(done[id(operand)] for operand in node.operands))

        return write(self, lambda node: node.operands, combine, names, lambda node: node.unknown)

    def __repr__(self) -> str:
        return "<traced value>"

    def __format__(self, spec: str) -> str:
        return refuse(_CONVERT) if spec else repr(self)

    def __bool__(self) -> bool:
        return _state().decide(_condition(self))

    def astype(self, dtype: Any) -> "Tracer":
        """A condition may become a number, and a number may stay one."""
        is_exact = self.is_condition and np.dtype(dtype).kind in "if"
        if not is_exact and np.dtype(dtype) != np.float64:
            refuse(_CONVERT)
        return _state().node(total, self)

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
    __lt__, __le__, __eq__ = _operator("less"), _operator("less_equal"), _operator("equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __ne__, __invert__ = _operator("not_equal"), _operator("invert")
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __float__ = __int__ = __index__ = __complex__ = _refusal(_CONVERT)
    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = __round__ = __floor__ = __ceil__ = _refusal(
        _JUMPS
    )


class TracerArray(np.ndarray[Any, np.dtype[Any]]):
    """An array of tracers and numbers, on which every known ufunc works element by element."""

    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function
