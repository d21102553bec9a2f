"""Find the formula of a Python function by calling it once on stand-ins."""

from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, signature
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.formula.stand_ins import StandIn, Untraceable, refusals, text_of
from netwright.formula.writing import Text, check_written, is_number

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def trace(function: Callable[..., Any], names: Sequence[str]) -> list[str]:
    """The text of each value that `function` returns, in the variables `names`."""
    args, keywords = arguments(function, {name: StandIn(Text(name)) for name in names})
    refused: list[Untraceable] = []
    token = refusals.set(refused)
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
        refusals.reset(token)
    if refused:  # caught on the way, so what came back is not what numbers would give
        raise refused[0]
    check_written(sum(len(text.words) for text in outputs))
    return [text.words for text in outputs]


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
    return in_order, {}


def _outputs(result: object) -> Iterator[Text]:
    if isinstance(result, StandIn) or is_number(result):
        yield text_of(result)
    elif isinstance(result, list | tuple | np.ndarray):
        for item in result.flat if isinstance(result, np.ndarray) else result:
            yield from _outputs(item)
    else:
        raise InputError(
            f"the function returned {type(result).__name__}; "
            "return a number, or a tuple, list or array of numbers"
        )
