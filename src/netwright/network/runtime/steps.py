"""Turn layers into steps: the sparse sums that the kernel and generated code both run.

Each unit stays a sum of its bias and its weight × value products, which is what a certificate
covers. Four things change the work without leaving that form:

- Zero weights are left out.
- A unit that only repeats a value (weight 1, bias 0, an activation that cannot alter it)
  shares that value's memory.
- Neighbouring ReLUs with the same weights, or all of them negated, form a group, as the units
  of a fold do. Each would add up the same products and then its own bias, so the products are
  added up once. ReLUs whose sums only begin alike also add their biases last, which lets
  generated code share the beginning.
- A long sum is cut into pieces, one for each `BAND` of units in the layer that it reads. A
  piece resumes with the exact term 1 × (the sum so far). A band is finished just before the
  pieces that read it, so a layer of millions of units passes through a few kilobytes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.network.activations import Activation, Hinge, Polynomial, Step
from netwright.network.layer import Layer

BAND = 64  # tiles; half of a small first-level cache
_SHORT = 16  # a sum of no more terms is never cut

# What ends a step. The first three are hinges. A smooth row's code is SMOOTH plus its own.
IDENTITY, RELU, LEAKY_RELU, STEP, POLYNOMIAL, SMOOTH = range(6)

# Every engine gives a thread one of these, to fill values (n, outputs) from points (n, inputs).
Worker: TypeAlias = Callable[[Floats, Floats], None]


class Steps(NamedTuple):
    """Steps that name values by number: the inputs first, then the result of each step."""

    turns: Ints  # steps run in order of turn, then of number
    lengths: Ints
    codes: Ints
    follows: Bools  # whether it is in the group of the step before
    late: Bools  # whether it is relu(bias + factor × Σ), rather than a sum that starts at its bias
    biases: Floats
    factors: Floats  # its sign within a group, or the slope of a leaky ReLU, as which abs runs
    sources: Ints
    weights: Floats
    polynomials: Ints  # where its coefficients start
    degrees: Ints
    coefficients: Floats  # of each polynomial in turn, the constant first


class Sums(NamedTuple):
    """A whole network as steps, each of which reads only values numbered before its own."""

    inputs: int
    steps: Steps
    outputs: Ints  # their numbers


def sums_of(layers: Sequence[Layer]) -> Sums:
    """The steps of a valid chain of layers, in time about linear in their size."""
    inputs = layers[0].weight.shape[1]
    values: Ints = np.arange(inputs)
    rectified = np.zeros(len(values), bool)
    parts, number, turn, stored = [], inputs, 0, 0
    for layer in layers:
        next_turn = turn + 2 * (layer.weight.shape[1] // BAND + 1)
        part, values, rectified = _layer_steps(layer, values, rectified, number, turn, next_turn)
        parts.append(part._replace(polynomials=part.polynomials + stored))
        stored += len(part.coefficients)
        number, turn = number + len(part.turns), next_turn
    return Sums(inputs, Steps(*map(np.concatenate, zip(*parts, strict=True))), values)


def _layer_steps(
    layer: Layer, values: Ints, rectified: Bools, number: int, turn: int, next_turn: int
) -> tuple[Steps, Ints, Bools]:
    """Make a layer's steps, numbering their results from `number`.

    `values` numbers what the layer reads and `rectified` marks what is never negative; both
    are returned for the layer's own units. Band b of what it reads is finished in turn
    `turn + 2b`, and the pieces that read it run in the turn after.
    """
    units = len(layer.bias)
    codes, polynomials = np.zeros(units, np.intp), np.zeros(units, np.uint32)
    degrees = np.zeros(units, np.uint8)
    coefficients: list[float] = []
    for row, marked, parameter in layer.groups:
        codes[marked] = _code(row)
        if isinstance(row, Polynomial):
            polynomials[marked], degrees[marked] = len(coefficients), len(row.terms(parameter)) - 1
            coefficients += row.terms(parameter)
    relu, identity = codes == RELU, codes == IDENTITY
    rows, columns = np.divmod(np.flatnonzero(layer.weight != 0), max(len(values), 1))
    weights = layer.weight[rows, columns]
    counts = np.bincount(rows, minlength=units)

    repeats = (counts[rows] == 1) & (weights == 1) & (layer.bias[rows] == 0)
    repeats &= identity[rows] | (relu[rows] & rectified[columns])
    own_values = np.empty(units, np.intp)
    own_values[rows[repeats]] = values[columns[repeats]]
    own_rectified = relu.copy()
    own_rectified[rows[repeats]] = rectified[columns[repeats]]
    rows, columns, weights = rows[~repeats], columns[~repeats], weights[~repeats]

    follows, late, signs = _find_groups(rows, columns, weights, relu & (counts <= _SHORT))
    kept = ~follows[rows]
    factors = signs
    if (leaky := codes == LEAKY_RELU).any():
        factors = np.where(leaky, layer.slopes, signs).astype(signs.dtype)

    bands = np.where(counts[rows] > _SHORT, columns // BAND, 0)
    starts = np.flatnonzero(_opens(rows) | _opens(bands))
    constants = np.flatnonzero(counts == 0)
    unit = np.concatenate([rows[starts], constants])
    band = np.concatenate([bands[starts], np.zeros_like(constants)])
    ends = np.concatenate([starts, [len(rows)]])[1:]
    lengths = np.concatenate([ends - starts, np.zeros_like(constants)])
    lengths[follows[unit]] = 0
    resumes = ~_opens(unit)
    finishes = _opens(unit[::-1])[::-1]
    own_values[unit[finishes]] = number + np.flatnonzero(finishes)

    sources, weights = values[columns[kept]], weights[kept]
    if len(resumed := np.flatnonzero(resumes)):
        places = (np.cumsum(lengths) - lengths)[resumed]
        sources = np.insert(sources, places, number + resumed - 1)
        weights = np.insert(weights, places, 1)
    steps = Steps(
        turns=np.where(finishes, next_turn + 2 * (unit // BAND), turn + 2 * band + 1),
        lengths=lengths + resumes,
        codes=np.where(finishes, np.take(codes, unit), IDENTITY),
        follows=follows[unit],
        late=late[unit],
        biases=np.where(resumes, 0, layer.bias[unit]),
        factors=factors[unit],
        sources=sources,
        weights=weights,
        polynomials=polynomials[unit],
        degrees=degrees[unit],
        coefficients=np.array(coefficients, layer.bias.dtype),
    )
    return steps, own_values, own_rectified


def _code(row: Activation) -> int:
    if isinstance(row, Hinge):
        return IDENTITY if row.left == 1 else RELU if row.left == 0 else LEAKY_RELU
    if isinstance(row, Step):
        return STEP
    return POLYNOMIAL if isinstance(row, Polynomial) else SMOOTH + row.code


def _opens(numbers: Ints) -> Bools:
    """Mark the first of each run of equal numbers."""
    marks = np.ones(len(numbers), bool)
    marks[1:] = numbers[1:] != numbers[:-1]
    return marks


def _find_groups(
    rows: Ints, columns: Ints, weights: Floats, eligible: Bools
) -> tuple[Bools, Bools, Floats]:
    """Compare each eligible unit's terms with those of the one before it, up to one sign.

    Returns which units follow in a group, which add their bias last, and their signs in a group.
    """
    units = len(eligible)
    terms = eligible[rows]
    rows, columns, weights = rows[terms], columns[terms], weights[terms]
    counts = np.bincount(rows, minlength=units)
    starts = np.cumsum(counts) - counts
    signs = np.ones(units, weights.dtype)
    signs[counts > 0] = np.sign(weights[starts[counts > 0]])
    weights = weights * signs[rows]

    before = np.concatenate([[0], counts])[:-1]
    places = np.arange(len(rows)) - starts[rows]
    twins = np.arange(len(rows)) - before[rows]
    same = (places < before[rows]) & (columns == columns[twins]) & (weights == weights[twins])
    follows = (counts > 0) & (counts == before) & (np.bincount(rows, same, units) == counts)
    follows[::BAND] = False
    late = follows | (np.bincount(rows, same & (places < 2), units) == 2)
    late[:-1] |= late[1:]
    leaders = np.maximum.accumulate(np.where(follows, 0, np.arange(units)))
    return follows, late, signs * signs[leaders]
