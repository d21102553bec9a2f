"""A KAN as formulas, and so as a ReLU network whose bound the checker proves."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from numpy.typing import DTypeLike

from netwright.arguments import check_places
from netwright.arrays import Floats
from netwright.checker.parser import MAX_CHARACTERS
from netwright.compiler.compile import compile
from netwright.compiler.request import Objective
from netwright.errors import InputError
from netwright.formula.box import make_box
from netwright.formula.parser import NAME
from netwright.formula.sources import condition_texts
from netwright.kan.functions import BASES, SYMBOLIC
from netwright.kan.layer import KANLayer
from netwright.kan.model import KAN, from_pykan, load
from netwright.network.certificate import texts
from netwright.network.network import Network
from netwright.progress import silent


def to_network(
    model: Any,
    domain: Mapping[Any, Any] | None = None,
    tol: float | Sequence[float] | None = None,
    *,
    where: object = None,
    dtype: DTypeLike = "float64",
    depth: int | None = None,
    width: int | None = None,
    minimize: Objective = "units",
    progress: Callable[[str], None] = silent,
) -> Network:
    """Build a ReLU network that is proved to stay within `tol` of a KAN on a box.

    The bound is against the exact function of the KAN's parameters. The certificate states that
    function as formulas, and carries a proof for the checker.

    Parameters
    ----------
    model
        A live pykan model, a `KAN`, or the name of a `KAN`'s file.
    domain
        A name and a range (lo, hi) for each column of the model's input, in order, pruned ones
        included. A compiled KAN has its own, which is the default.
    where
        Conditions on the inputs. Those of a compiled KAN apply too.
    tol, dtype, depth, width, minimize, progress
        As for `netwright.compile`.

    Raises
    ------
    InputError
        If the model holds what is not supported, is too large, or is undefined on the box.
    UnreachableError
        If no network is found that meets the request; the message says what can be met.
    """
    kan = as_kan(model)
    if tol is None:
        raise InputError("no tolerance is given; give `tol`")
    if domain is None:
        if kan.certificate is None:
            raise InputError("the model has no box of its own; give each input a range in `domain`")
        domain = kan.certificate.domain
    box = make_box(domain)
    written = formulas(kan, list(box))
    if kan.certificate and kan.certificate.where:
        if list(box) != list(kan.certificate.domain):
            names = ", ".join(kan.certificate.domain)
            raise InputError(f"the KAN's conditions are on the inputs {names}; keep those names")
        where = list(dict.fromkeys([*kan.certificate.where, *condition_texts(where, list(box))]))
    options: dict[str, Any] = {"dtype": dtype, "depth": depth, "width": width, "minimize": minimize}
    return compile(written, box, tol, where=where, progress=progress, **options)


def as_kan(model: Any) -> KAN:
    if isinstance(model, str | os.PathLike):
        return load(model)
    return model if isinstance(model, KAN) else from_pykan(model)


def formulas(model: Any, inputs: Sequence[str]) -> list[str]:
    """The exact function of a KAN's parameters: for each output, a formula in the named `inputs`.

    `verify.check_formula` takes these, to compare any network with the KAN.
    """
    kan, names = as_kan(model), texts(inputs, "the inputs")
    if not all(map(NAME.fullmatch, names)) or len(set(names)) < len(names):
        raise InputError("the inputs need different names, of letters, digits and _")
    if not kan.takes(len(names)):
        raise InputError(
            f"the model has {max(kan.columns) + 1} inputs, not {len(names)}; give each one a range"
        )
    if kan.certificate:
        check_places(names, list(kan.certificate.domain), "the input", "keep the model's order")
    prefix, taken = "h", names + kan.outputs
    while any(name.startswith(prefix) and name[len(prefix) :][:1].isdigit() for name in taken):
        prefix += "h"
    values = [[names[column] for column in kan.columns]]
    values += [[f"{prefix}{k}_{j}" for j in range(n)] for k, n in enumerate(kan.width[1:-1], 1)]
    written, length = [], 0
    for output in range(kan.width[-1]):
        needed, steps = [output], list[str]()
        for k, layer in reversed(list(enumerate(kan.layers))):
            used = set[int]()
            for j in needed:
                text = _node(layer, j, values[k], used)
                steps.append(f"{values[k + 1][j]} = {text}" if k + 1 < len(values) else text)
                if (length := length + len(steps[-1]) + 2) > MAX_CHARACTERS:
                    raise InputError(
                        f"the model's {kan.coefficients:,} coefficients and their knots take more "
                        f"than the {MAX_CHARACTERS:,} characters that formulas may have; prune it, "
                        "or use a coarser grid"
                    )
            needed = sorted(used, reverse=True)
        if kan.outputs and kan.outputs[output] not in names:
            steps[0] = f"{kan.outputs[output]} = {steps[0]}"
        written.append("; ".join(reversed(steps)))
    return written


def _node(layer: KANLayer, j: int, inputs: Sequence[str], used: set[int]) -> str:
    """One node. The inputs that it reads are added to `used`."""
    factors = [
        _affine(layer.sum_affine[:, k], _sum(layer, k, inputs, used)) for k in layer.groups[j]
    ]
    product = "*".join(f"({factor})" for factor in factors) if factors[1:] else factors[0]
    return _affine(layer.node_affine[:, j], product)


def _sum(layer: KANLayer, j: int, inputs: Sequence[str], used: set[int]) -> str:
    terms, has_spline = list[tuple[int, str]](), layer.has_spline[:, j]
    for i, x in enumerate(inputs):
        mask = layer.mask[i, j]
        if mask and layer.base_scale[i, j] and layer.base != "zero":
            terms.append(
                (i, _times([mask, layer.base_scale[i, j]], BASES[layer.base].text.format(x)))
            )
        if has_spline[i]:
            numbers = map(_exact, [layer.degree, *layer.knots[i], *layer.coefficients[i, j]])
            spline = f"bspline({','.join(numbers)},{x})"
            terms.append((i, _times([mask, layer.spline_scale[i, j]], spline)))
    shifts = []
    for edge in (each for each in layer.symbolic if each.target == j):
        if edge.c and edge.function != "0":
            argument = f"({_affine([edge.a, edge.b], inputs[edge.source])})"
            value = SYMBOLIC[edge.function].text.format(argument)
            terms.append((edge.source, _times([edge.weight, edge.c], value)))
        shifts += [_times([edge.weight], _exact(edge.d))] * bool(edge.d)
    used.update(i for i, _ in terms)
    return " + ".join([*(text for _, text in terms), *shifts]) or "0"


def _affine(scale_and_shift: Floats | Sequence[float], text: str) -> str:
    scale, shift = scale_and_shift
    scaled = text if scale == 1 else _times([scale], f"({text})")
    return f"{scaled} + {_exact(shift)}" if shift else scaled


def _times(factors: Iterable[float], text: str) -> str:
    return "*".join([*(_exact(factor) for factor in factors if factor != 1), text])


def _exact(number: float) -> str:
    """Numbers in formulas are exact, so a float's shortest digits would be another number."""
    top, bottom = float(number).as_integer_ratio()
    return min(str(Decimal(float(number))), f"{top}/2^{bottom.bit_length() - 1}", key=len)
