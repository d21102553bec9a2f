"""Find the formula of a Python function by calling it on tracers, once for each path through it."""

from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, signature
from itertools import islice
from typing import Any

import numpy as np

from netwright.arguments import check_places
from netwright.errors import InputError
from netwright.formula.tracer import (
    TRACE,
    Trace,
    Tracer,
    Untraceable,
    noting_errors,
    refuse,
    tracer_of,
    where,
)
from netwright.formula.writing import Text, check_written, fresh_names, is_number, solve

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def trace(function: Callable[..., Any], names: Sequence[str]) -> list[str]:
    """The text of each value that `function` returns, in the variables `names`."""
    state = Trace(frozenset(names))
    args, keywords = arguments(function, {name: state.leaf(Text(name)) for name in names})
    token = TRACE.set(state)
    texts, length = [], 0
    try:
        for output in _every_path(state, lambda: function(*args, **keywords)):
            texts.append(output.written(state.names))
            check_written(length := length + len(texts[-1]))
    except Exception as error:
        if state.refusals:
            raise state.refusals[0] from None
        # After a comparison, a fault may lie where no point of the box goes, so samples decide.
        if isinstance(error, InputError) and not state.has_compared:
            raise
        raise _raised(error) from error
    finally:
        TRACE.reset(token)
    if state.refusals:  # caught on the way, so what came back is not what numbers would give
        raise state.refusals[0]
    if state.errors:
        raise _raised(state.errors[0]) from state.errors[0]
    return texts


def _raised(error: Exception) -> Untraceable:
    return Untraceable(
        f"cannot trace the function: it raised {type(error).__name__}: {error!s:.200}; "
        "write it with operators and NumPy ufuncs on single values"
    )


def _every_path(state: Trace, run: Callable[[], object]) -> list[Tracer]:
    """The outputs of `run`, which is repeated with each condition that it met taken as false."""
    given = state.decisions
    state.decisions = met = dict(given)
    # `a and b` returns a where that is false.
    outputs = [tracer_of(met[id(x)][1]) if id(x) in met else x for x in list(_outputs(run()))]
    while len(met) > len(given):
        key, (condition, _) = met.popitem()
        state.decisions = met | {key: (condition, False)}
        others = _every_path(state, run)
        if len(others) != len(outputs):
            refuse("its paths return different numbers of values; return as many on each")
        outputs = [
            a if a is b else where(condition, a, b) for a, b in zip(outputs, others, strict=True)
        ]
    state.decisions = given
    return outputs


def traced_root(state: Trace, function: Callable[[Any], Any], lo: Any, hi: Any) -> Tracer:
    """The root of `function` between `lo` and `hi`, inside a function that is being traced."""
    name = next(islice(fresh_names("s", state.names), state.open_equations, None))
    unknown = state.leaf(Text(name))
    unknown.unknown = name
    state.open_equations += 1
    with noting_errors():  # one path may raise, on which no point of the range lies
        residuals = _every_path(state, lambda: function(unknown))
    state.open_equations -= 1
    if len(residuals) != 1:
        raise InputError(f"root solves one equation, not {len(residuals)}; return one value")
    result = state.node(solve, residuals[0], unknown, tracer_of(lo), tracer_of(hi))
    result.unknown = name
    return result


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


def _outputs(result: object) -> Iterator[Tracer]:
    if isinstance(result, Tracer) or is_number(result):
        yield tracer_of(result)
    elif isinstance(result, list | tuple | np.ndarray):
        for item in result.flat if isinstance(result, np.ndarray) else result:
            yield from _outputs(item)
    elif result is NotImplemented:
        refuse("it calls a function that takes only numbers, such as Pyomo's sin; use NumPy's")
    else:
        raise InputError(
            f"the function returned {type(result).__name__}; "
            "return a number, or a tuple, list or array of numbers"
        )
