"""`netwright.add_to_pyomo`: a network's constraints as a block of a Pyomo model."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from netwright.errors import InputError, listed
from netwright.formats.tables.names import counts_from_zero, misplaced, note_pairing
from netwright.formula.evaluate import evaluate, sample
from netwright.formula.expr import Expr, variable
from netwright.network.network import Network
from netwright.optimize.milp.embedding import by_name, by_position, embed, free_name
from netwright.optimize.milp.encoding import Encoding, check_piecewise_linear
from netwright.optimize.milp.program import Program
from netwright.optimize.pyomo_writing import (
    FUNCTIONS,
    add_columns,
    add_rows,
    block_for,
    finite,
    is_kernel,
    kernel,
    library,
    relations,
)


def add_to_pyomo(
    model: Any,
    network: Network,
    inputs: Any = None,
    *,
    domain: Mapping[Any, Any] | None = None,
    encoding: Encoding = "auto",
    name: str | None = None,
) -> Any:
    """Add mixed-integer linear constraints that make new variables equal a network's outputs.

    Parameters
    ----------
    model
        A concrete Pyomo model, a block of one, or a block of `pyomo.kernel`.
    inputs
        The model's own variables or expressions: a mapping from the network's input names, a
        sequence or indexed variable in their order, or a single one. They are held to the box,
        and to the certificate's conditions, which make the model nonlinear if they are.
    domain
        Each input's (lo, hi). It defaults to the certificate's box, and without a certificate
        to the bounds that `inputs` have now.
    encoding
        "big-m" or "log". By default a shallow network of one input gets "log".
    name
        The block's name in `model`. It defaults to "network", numbered if that is taken.

    Returns
    -------
    The block. It has the variables `inputs[name]` and `outputs[k]`, from k = 0, and for a network
    of one output `output`, which is `outputs[0]`.
    """
    library()
    if not is_kernel(model):
        if getattr(model, "ctype", None) is None or not hasattr(model, "add_component"):
            raise InputError(f"expected a Pyomo model or block first, not {type(model).__name__}")
        if model.is_indexed() or not model.parent_component().is_constructed():
            raise InputError("expected a concrete model or one block; call this in a block's rule")
    check_piecewise_linear(network)
    name = free_name(name, partial(hasattr, model))
    given = [] if inputs is None else _in_order(inputs, network.inputs)
    found = embed(network, list(map(_range, given)), domain, encoding, is_linear=False)

    block = block_for(model)
    own = _fill(block, found.program, network)
    if found.conditions:
        given_as = dict(zip(map(variable, network.inputs), own, strict=True))
        values = [
            evaluate([formula.root], given_as, partial(_operation, formula.text))[0]
            for formula in found.conditions
        ]
        block.conditions = _constraints(block, [value >= 0 for value in values])
    pairs = zip(own, given, found.scales, strict=False)
    block.links = _constraints(block, [scale * a == scale * b for a, b, scale in pairs])
    setattr(model, name, block)
    return block


def _fill(block: Any, program: Program, network: Network) -> list[Any]:
    """Add the program's variables and rows. Returns the inputs."""
    block.inputs = _variables(block, network.inputs)
    block.outputs = _variables(block, range(len(network.outputs)))
    if len(network.outputs) == 1:
        vars(block)["output"] = block.outputs[0]  # a second name, and no second component
    public = [*block.inputs.values(), *block.outputs.values()]
    for column, ends in zip(public, program.bounds[: len(public)].tolist(), strict=True):
        column.bounds = tuple(map(finite, ends))
    add_rows(block, relations(program, public + add_columns(block, program, len(public))))
    return public[: len(network.inputs)]


def _variables(block: Any, keys: Iterable[Any]) -> Any:
    if is_kernel(block):
        return kernel().variable_dict((key, kernel().variable()) for key in keys)
    return library().Var(list(keys))


def _constraints(block: Any, rows: list[Any]) -> Any:
    if is_kernel(block):
        return kernel().constraint_list(map(kernel().constraint, rows))
    return library().ConstraintList(rule=rows)


def _operation(text: str, node: Expr, args: list[Any]) -> Any:
    """A node of the condition `text` as a Pyomo expression."""
    if not node.variables:
        return float(sample(node, {}))
    numbers = [int(n) if n.denominator == 1 else float(n) for n in node.numbers]
    match node.op:
        case "add":
            return sum(c * arg for c, arg in zip(numbers, args, strict=True))
        case "mul":
            return math.prod(arg**power for power, arg in zip(numbers, args, strict=True))
        case "pow":
            return args[0] ** args[1]
        case "abs":
            return abs(args[0])
        case "max":
            return (args[0] + args[1] + abs(args[0] - args[1])) / 2
        case name if name in FUNCTIONS:
            return getattr(library(), name)(*args)
    raise InputError(
        f"the certificate holds only where {text:.100}, and Pyomo has no {node.op}; give `domain` "
        "a box inside that, or compile with another condition"
    )


def _in_order(inputs: Any, names: tuple[str, ...]) -> list[Any]:
    from pyomo.core.kernel.dict_container import DictContainer

    if isinstance(inputs, DictContainer):
        keys = list(inputs)
    elif isinstance(inputs, Mapping):
        return by_name(inputs, names)
    elif hasattr(inputs, "index_set") and inputs.is_indexed():
        keys = list(inputs.index_set())
    else:
        is_many = isinstance(inputs, Iterable) and not hasattr(inputs, "is_potentially_variable")
        return by_position(list(inputs) if is_many else [inputs], names)
    if set(keys) == set(names):
        return [inputs[name] for name in names]
    if len(keys) == len(names) and all(isinstance(key, str) for key in keys):
        _check_order(keys, names)
    return by_position([inputs[key] for key in keys], names)


def _check_order(keys: list[str], names: tuple[str, ...]) -> None:
    """An indexed variable with other names goes by position, unless they speak against that."""
    cause = misplaced(keys, names)
    if set(keys) & set(names) and not counts_from_zero(keys, names):
        cause = f"{listed(keys)} match the network's inputs only in part"
    if cause:
        raise InputError(
            f"the variable's index is unclear: {cause}; map {listed(names)} to its parts"
        )
    note_pairing("variables", keys, names)


def _range(value: Any) -> tuple[float, float]:
    """The bounds of a variable or expression, which may be infinite."""
    from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
    from pyomo.core.expr.numvalue import as_numeric

    try:
        lo, hi = compute_bounds_on_expr(as_numeric(value), ignore_fixed=True)
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"an input must be a Pyomo variable, expression or number, not {value!r:.40}"
        ) from None
    return -math.inf if lo is None else lo, math.inf if hi is None else hi
