"""Write a network as one C99 file that needs no library and allocates nothing.

The weights are constant tables, and one loop adds up each unit's terms in the network's dtype.
A certificate covers every order of summation, fused or not, so it covers that loop. What it does
not cover, such as wider registers or another floating-point format, stops the compilation.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np

from netwright.errors import InputError
from netwright.formats import c_text
from netwright.formats.atomic import write_atomically
from netwright.network.activations import ACTIVATIONS
from netwright.network.certificate import Evidence
from netwright.network.network import Layer, Network

_MAX_NAME = 20  # C99 tells external names apart by their first 31 characters
_QUOTED_LENGTH = 72
_CODES = [activation.code for activation in ACTIVATIONS.values()]


def write_c(network: Network, path: str | os.PathLike[str], *, name: str | None = None) -> str:
    """Write `network` as self-contained C99, and return the name of its function.

    The function is `void NAME_eval(const real *input, real *output)`, where `real` is the
    network's dtype and NAME is `name`, or else is made from the file's name.

    Raises
    ------
    InputError
        If `name` is no C identifier, or the file cannot be written.
    """
    if name is None:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", Path(path).stem))
        name = (name if name[:1].isalpha() else f"net_{name}")[:_MAX_NAME].rstrip("_")
    elif not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(
            f"{name!r:.60} cannot name a C function; use ASCII letters, digits and underscores, "
            f"and start with a letter"
        )
    write_atomically(path, [_source(network, name).encode("ascii")])
    return f"{name}_eval"


def _source(network: Network, name: str) -> str:
    layers = network.layers
    real = "float" if network.dtype == np.float32 else "double"
    used = [kind for kind in ACTIVATIONS if any(layer.uses(kind).any() for layer in layers)]
    widths = [len(layer.bias) for layer in layers]
    # Layers take turns in two parts of the work array, so input and output may overlap.
    second = max(widths[0::2])
    words = {
        "name": name,
        "real": real,
        "inputs": len(network.inputs),
        "outputs": len(network.outputs),
        "layers": len(layers),
        "second": second,
        "work": second + max(widths[1::2], default=0),
        "cases": c_text.cases(used, name, real),
        "slope": f"const {real} *slope = {name}_slopes;\n    " * ("leaky_relu" in used),
    }
    parts = [
        _comment(network, f"void {name}_eval(const {real} *input, {real} *output);"),
        c_text.guards(used, real),
        c_text.DECLARATIONS.substitute(words),
        *_tables(layers, name, real),
        *c_text.smooth_functions(used, name),
        c_text.FUNCTIONS.substitute(words),
    ]
    return "\n".join(parts)


def _comment(network: Network, prototype: str) -> str:
    lines = [f"A network of {network.units} units, written by netwright.", "", prototype, ""]
    claim = network.certificate
    unchecked = claim is not None and claim.evidence is Evidence.UNCHECKED
    within = "is claimed to be within" if unchecked else "is within"
    for k, name in enumerate(network.inputs):
        lines += _quoted(f"input[{k}]", name)
        if claim:
            lines[-1] += " in [{!r}, {!r}]".format(*claim.domain[name])
    for k, name in enumerate(network.outputs):
        lines += _quoted(f"output[{k}]", name)
        if claim:
            lines += _quoted(f"  {within} {claim.error_bounds[k]!r} of", claim.formulas[k])
    lines.append("")
    if claim:
        if unchecked:
            lines.append("Evidence: unchecked. Nothing ties the claims here to these weights;")
            lines.append("run netwright verify on the network's file before you rely on them.")
        else:
            lines.append(f"Evidence: {claim.evidence}, on these ranges only, rounding included.")
        if claim.side:
            lines.append(
                f"No output is ever {'below' if claim.side.sign > 0 else 'above'} its formula."
            )
        if claim.rtol is not None:
            lines.append(f"Each is also within {claim.atol!r} + {claim.rtol!r} * |its formula|.")
        notes = [("Method:", claim.method)] * bool(claim.method)
        notes += [("Assumed:", text) for text in claim.assumptions]
        notes += [("Only where defined:", text) for text in claim.clamped]
        lines += [line for note in notes for line in _quoted(*note)]
    else:
        lines.append("The network has no certificate, so no error bound is claimed.")
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */\n"


def _quoted(label: str, text: str) -> list[str]:
    """Lines on which `text` can neither end the comment, open another, nor form a trigraph."""
    starts = range(0, max(len(text), 1), _QUOTED_LENGTH)
    parts = (json.dumps(text[start : start + _QUOTED_LENGTH]) for start in starts)
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0>\\", part) for part in parts]
    return [f"{label} {safe[0]}", *(f"    {part}" for part in safe[1:])]


def _tables(layers: tuple[Layer, ...], name: str, real: str) -> Iterator[str]:
    """Each unit's terms in turn. A unit that reads the whole layer before it lists no columns."""
    weights, columns, counts, kinds, slopes = [], [], [], [], []
    for layer in layers:
        kept = layer.weight != 0
        kept[kept.sum(axis=1) > 0.9 * kept.shape[1]] = True
        weights += layer.weight[kept].tolist()
        columns += np.nonzero(kept[~kept.all(axis=1)])[1].tolist()
        counts += kept.sum(axis=1).tolist()
        kinds += np.select([*map(layer.uses, ACTIVATIONS)], _CODES).tolist()
        slopes += layer.slopes[layer.uses("leaky_relu")].tolist()
    widths = [len(layer.bias) for layer in layers]
    wholes = {"widths": widths, "kinds": kinds, "counts": counts}
    polynomials = [layer.coefficients or () for layer in layers]
    if terms := [coefficient for each in polynomials for coefficient in each]:
        wholes["starts"] = [0, *accumulate(map(len, polynomials))]
    for role, whole in wholes.items():
        yield _array(_unsigned(whole), f"{name}_{role}", map(str, whole))
    yield f"typedef {_unsigned(columns)} {name}_column;\n"
    yield _array(f"{name}_column", f"{name}_columns", map(str, columns))
    biases = np.concatenate([layer.bias for layer in layers]).tolist()
    reals = {"weights": weights, "biases": biases, "slopes": slopes, "coefficients": terms}
    for role, numbers in reals.items():
        if numbers or role in ("weights", "biases"):
            yield _array(real, f"{name}_{role}", (_literal(value, real) for value in numbers))


def _unsigned(numbers: list[int]) -> str:
    largest = max(numbers, default=0)
    return f"unsigned {'char' if largest < 2**8 else 'short' if largest < 2**16 else 'long'}"


def _literal(value: float, real: str) -> str:
    """A constant that every compiler must read exactly, which C does not promise of decimals."""
    if value.is_integer() and abs(value) < 2**15:
        return str(int(value))
    # Without the cast, GCC's -Wconversion takes a subnormal double for inexact.
    cast = "(double)" if abs(value) < sys.float_info.min else ""
    return cast + re.sub(r"\.?0*p", "p", value.hex()) + c_text.SUFFIXES[real]


def _array(kind: str, name: str, items: Iterable[str]) -> str:
    rows = re.findall(r"\S.{0,93},", (", ".join(items) or "0") + ",")  # C has no empty arrays
    return f"static const {kind} {name}[] = {{\n" + "".join(f"    {r}\n" for r in rows) + "};\n"
