"""`netwright.add_to_pyomo`: a network's constraints as a block of a Pyomo model."""

import math
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from netwright.errors import InputError, listed
from netwright.formats.tables.names import counts_from_zero, misplaced, note_pairing
from netwright.formula.box import Box
from netwright.formula.evaluate import evaluate, sample
from netwright.formula.expr import Expr, variable
from netwright.network.network import Network
from netwright.optimize.milp.encoding import Encoding, check_piecewise_linear, encode
from netwright.optimize.milp.program import Program

_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
_FUNCTIONS = ("exp", "log", *_CIRCULAR, *(f"{name}h" for name in _CIRCULAR))  # Pyomo's, by name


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
        A concrete Pyomo model, or a block of one.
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
    try:
        import pyomo.environ as pyo
    except ImportError:
        raise InputError("add_to_pyomo needs Pyomo; install it with: pip install pyomo") from None

    if getattr(model, "ctype", None) is None or not hasattr(model, "add_component"):
        raise InputError(f"expected a Pyomo model or block first, not {type(model).__name__}")
    if model.is_indexed() or not model.parent_component().is_constructed():
        raise InputError("expected a concrete model or one block; call this in a block's rule")
    check_piecewise_linear(network)
    name = _free_name(model, name)
    given = [] if inputs is None else _in_order(inputs, network.inputs)
    ranges = [_range(each) for each in given]
    if domain is None and network.certificate is None and given:
        domain = dict(zip(network.inputs, ranges, strict=True))
        for key, ends in domain.items():
            if None in ends:
                raise InputError(f"the input {key:.40} has no finite bounds; set them, or domain=")
    encoded = encode(network, domain, encoding, is_linear=False)
    encoded.warn()
    _warn_if_narrowed(encoded.box, ranges)

    block = pyo.Block(concrete=True)
    _fill(block, encoded.program, list(encoded.box), len(network.outputs))
    if others := encoded.conditions.others:
        block.conditions = pyo.ConstraintList()
        given_as = dict(zip(map(variable, network.inputs), block.inputs.values(), strict=True))
        for formula in others:
            (value,) = evaluate([formula.root], given_as, partial(_operation, formula.text))
            block.conditions.add(value >= 0)
    block.links = pyo.ConstraintList()
    scales = np.maximum(1 / encoded.input_units, 1).tolist()
    for own, theirs, scale in zip(block.inputs.values(), given, scales, strict=False):
        block.links.add(scale * own == scale * theirs)
    model.add_component(name, block)
    return block


def _fill(block: Any, program: Program, inputs: list[str], outputs: int) -> None:
    import pyomo.environ as pyo

    block.inputs = pyo.Var(inputs)
    block.outputs = pyo.Var(range(outputs))
    block.hidden = pyo.Var(program.names)
    if outputs == 1:
        block.output = block.outputs[0]
    columns = [*block.inputs.values(), *block.outputs.values(), *block.hidden.values()]
    for column, ends, whole in zip(columns, program.bounds.tolist(), program.integer, strict=True):
        column.bounds = tuple(ends)
        if whole:
            column.domain = pyo.Binary if ends[1] == 1 else pyo.Integers
    block.rows = pyo.ConstraintList()
    matrix = program.matrix
    for row, (lo, hi) in enumerate(program.sides.tolist()):
        span = slice(*matrix.indptr[row : row + 2])
        terms = zip(matrix.data[span].tolist(), matrix.indices[span], strict=True)
        total = pyo.quicksum(weight * columns[k] for weight, k in terms)
        block.rows.add(total == hi if lo == hi else total <= hi)


def _operation(text: str, node: Expr, args: list[Any]) -> Any:
    """A node of the condition `text` as a Pyomo expression."""
    import pyomo.environ as pyo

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
        case name if name in _FUNCTIONS:
            return getattr(pyo, name)(*args)
    raise InputError(
        f"the certificate holds only where {text:.100}, and Pyomo has no {node.op}; give `domain` "
        "a box inside that, or compile with another condition"
    )


def _free_name(model: Any, name: str | None) -> str:
    if name is None:
        name, copy = "network", 1
        while hasattr(model, name):
            copy += 1
            name = f"network_{copy}"
    elif not isinstance(name, str) or hasattr(model, name):
        raise InputError(f"name={name!r:.40} is taken, or is not a string; choose another")
    return name


def _in_order(inputs: Any, names: tuple[str, ...]) -> list[Any]:
    indexed = hasattr(inputs, "is_indexed") and inputs.is_indexed()
    if indexed or isinstance(inputs, Mapping):
        if set(inputs.keys()) == set(names):
            return [inputs[name] for name in names]
        if not indexed:
            raise InputError(f"the keys of inputs must be the network's inputs: {listed(names)}")
        keys = list(inputs.index_set())
        if len(keys) == len(names) and all(isinstance(key, str) for key in keys):
            _check_order(keys, names)
        given = [inputs[key] for key in keys]
    elif isinstance(inputs, Iterable) and not hasattr(inputs, "is_indexed"):
        given = list(inputs)
    else:
        given = [inputs]
    if len(given) != len(names):
        raise InputError(
            f"got {len(given)} inputs for a network with {len(names)}: {listed(names)}"
        )
    return given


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


def _range(value: Any) -> tuple[Any, Any]:
    """The bounds of a variable or expression; None at an end that has none."""
    from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
    from pyomo.core.expr.numvalue import as_numeric

    try:
        lo, hi = compute_bounds_on_expr(as_numeric(value), ignore_fixed=True)
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"an input must be a Pyomo variable, expression or number, not {value!r:.40}"
        ) from None
    return lo, hi


def _warn_if_narrowed(box: Box, ranges: list[tuple[Any, Any]]) -> None:
    for (name, (lo, hi)), (least, most) in zip(box.items(), ranges, strict=False):
        if (least is not None and least < lo) or (most is not None and most > hi):
            warnings.warn(
                f"the input {name} is now held to [{lo:g}, {hi:g}], the network's range, "
                "which is narrower than its own bounds",
                stacklevel=3,
            )
