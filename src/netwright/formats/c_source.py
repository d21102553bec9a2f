"""Write a network as one C99 file that needs no library and allocates nothing.

The weights are constant tables, and one loop adds up each unit's terms in the network's dtype.
A certificate covers every order of summation, fused or not, so it covers that loop. What it does
not cover, such as wider registers or another floating-point format, stops the compilation.
The texts that do not depend on the weights come first; each activation's own is in its row.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from string import Template
from textwrap import dedent, indent

import numpy as np

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.network.activations import Activation, Smooth
from netwright.network.certificate import Evidence
from netwright.network.layer import Layer, activations_of
from netwright.network.network import Network

_MAX_NAME = 20  # C99 tells external names apart by their first 31 characters
_QUOTED_LENGTH = 72

# A constant without a suffix is a float under -fsingle-precision-constant. A long double holds
# every double exactly under any flag, and is converted when the file is compiled.
_SUFFIXES = {"float": "f", "double": "L"}
_FLOATING_CONSTANT = re.compile(r"0x[\da-f.]+p[+-]?\d+|\b\d+\.\d+")

_GUARDS = Template("""\
#include <float.h>

#ifndef NETWRIGHT_ANY_ARITHMETIC /* Define it to compile regardless, and give up the bound. */
#if FLT_RADIX != 2 || $format
#error "The error bound needs $real to be IEEE 754 $standard.$remedy"
#endif
#if ($wider) \\
    || ((defined __i386__ || defined __x86_64__) && defined __clang__ && !defined $sse)
#error "The error bound does not cover excess precision. On x86, pass -msse2 -mfpmath=sse."
#endif
#ifdef __FAST_MATH__
#error "The error bound does not cover -ffast-math or -Ofast. Pass -fno-fast-math for this file."
#endif
$division#endif
""")
# Methods 16, 32 and 64 widen only the types that have fewer bits than that. Clang may report
# method 0 while it keeps doubles in x87 registers, so its SSE macros are tested too.
_WIDER = "FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32"
_FORMATS = {
    "float": {
        "format": "FLT_MANT_DIG != 24 || FLT_MAX_EXP != 128",
        "standard": "binary32",
        "remedy": "",
        "wider": _WIDER,
        "sse": "__SSE_MATH__",
    },
    "double": {
        "format": "DBL_MANT_DIG != 53 || DBL_MAX_EXP != 1024",
        "standard": "binary64",
        "remedy": " Build the network with --dtype float32.",
        "wider": f"{_WIDER} \\\n     && FLT_EVAL_METHOD != 1 && FLT_EVAL_METHOD != 64",
        "sse": "__SSE2_MATH__",
    },
}
# Only the series divide. GCC may then let a processor's estimate of a reciprocal stand for a
# division. Clang, which does not announce the flag, adds one rounding, for which there is room.
_DIVISION = """\
#ifdef __RECIPROCAL_MATH__
#error "The error bound does not cover -freciprocal-math. Pass -fno-reciprocal-math for this file."
#endif
"""

_DECLARATIONS = Template("""\
#define ${name}_INPUTS $inputs
#define ${name}_OUTPUTS $outputs
#define ${name}_WORK $work

/* The first keeps ${name}_WORK numbers on the stack; the second takes room for them from you. */
void ${name}_eval(const $real *input, $real *output);
void ${name}_eval_in(const $real *input, $real *output, $real *work);
""")

# Not every compiler announces -fassociative-math. With the weights hidden from it, and a barrier
# around each activation, all that it can do with that freedom is to reorder one unit's sum.
_FUNCTIONS = Template("""\
/* No optimisation can move arithmetic across a volatile object. */
static $real ${name}_barrier($real z)
{
    volatile $real stored = z;
    return stored;
}

void ${name}_eval_in(const $real *input, $real *output, $real *work)
{
    const $real *volatile first_weight = ${name}_weights;
    const $real *weight = first_weight, *before = input;
    const ${name}_column *column = ${name}_columns;
    ${slope}unsigned long layer, i, k, unit = 0, known = $inputs;

    for (layer = 0; layer < $layers; layer++) {
        $real *values = work + layer % 2 * $second;
        const unsigned long width = ${name}_widths[layer];
        for (i = 0; i < width; i++, unit++) {
            const unsigned long count = ${name}_counts[unit];
            $real z = ${name}_biases[unit];
            if (count == known) {
                for (k = 0; k < count; k++) z += weight[k] * before[k];
            } else {
                for (k = 0; k < count; k++) z += weight[k] * before[column[k]];
                column += count;
            }
            weight += count;
            z = ${name}_barrier(z);
            switch (${name}_kinds[unit]) {
$cases            default: break;
            }
            values[i] = z;
        }
        before = values;
        known = width;
    }
    for (i = 0; i < known; i++) output[i] = before[i];
}

void ${name}_eval(const $real *input, $real *output)
{
    $real work[${name}_WORK];
    ${name}_eval_in(input, output, work);
}
""")

_DECAY = """\
/* For a >= 0, exp(-a) = *scale * (1 + the result), where *scale is a power of two. */
static double ${name}_decay(double a, double *scale)
{
    const double capped = a < 708 ? a : 708;
    int k = (int)(capped * 0x1.71547652b82fep+0 + 0.5), n;
    const double r = (k * 0x1.62e42feep-1 - capped) + k * 0x1.a39ef35793c76p-33;
    double half = 0.5, series = 1;
    for (n = 14; n > 2; n--) series = 1 + r * series / n;
    for (*scale = a < 708 ? 1 : 0; k; k /= 2, half *= half)
        if (k % 2) *scale *= half;
    return r + r * r * series / 2;
}
"""

_WAVE = """\
/* cos z or sin z. Whole turns are taken off in integers, with digits in base 2^24. */
static double ${name}_wave(double z, int is_sine)
{
    static const unsigned long inverse[] = { /* the digits of 1 / (2 pi) */
        0x28be60, 0xdb9391, 0x054a7f, 0x09d5f4, 0x7d4d37, 0x7036d8, 0xa5664f, 0x10e410,
        0x7f9458, 0xeaf7ae, 0xf1586d, 0xc91b8e, 0x909374, 0xb80192, 0x4bba82, 0x746487,
        0x3f877a, 0xc72c4a, 0x69cfba, 0x208d7d, 0x4baed1, 0x213a67, 0x1c09ad, 0x17df90,
        0x4e6475, 0x8e60d4, 0xce7d27, 0x2117e2, 0xef7e4a, 0x0ec7fe, 0x25fff7, 0x816603,
        0xfbcbc4, 0x62d682, 0x9b47db, 0x4d9fb3, 0xc9f2c2, 0x6dd3d1, 0x8fd9a7, 0x97fa8b,
        0x5d49ee, 0xb1faf9, 0x7c5ecf, 0x41ce7d, 0xe294a4, 0xba9afe, 0xd7ec47,
    };
    double r = z < 0 ? -z : z, series = 1;
    int quarter = 0, n;
    if (!(r <= DBL_MAX)) return z - z;
    if (r > 0.78) {
        unsigned long long digits[4], sum = 0;
        int place, i;
        for (place = 0; r >= 0x1p24; place++) r *= 0x1p-24;
        for (i = 0; i < 4; i++) {
            digits[i] = (unsigned long)r;
            r = (r - (double)(unsigned long)r) * 0x1p24;
        }
        for (r = 0, n = 4; n >= 0; n--) { /* the digits of the fraction of a turn, last first */
            r = (r + (double)(long)(sum & 0xffffff)) * 0x1p-24;
            for (sum >>= 24, i = 0; i < 4 && i <= place + n; i++)
                sum += digits[i] * inverse[place + n - i];
        }
        sum += 0x200000; /* an eighth, so that the nearest quarter is taken */
        quarter = (int)(sum >> 22 & 3);
        r = (r + (double)((long)(sum & 0x3fffff) - 0x200000)) * 0x1.921fb54442d18p-22;
    }
    if (is_sine) quarter += z < 0 ? 1 : 3;
    for (n = 18 + quarter % 2; n > 1; n -= 2) series = 1 - r * r * series / (n * (n - 1));
    if (quarter % 2) series *= -r;
    return quarter % 4 < 2 ? series : -series;
}
"""

_HELPERS = {"${name}_decay": _DECAY, "${name}_wave": _WAVE}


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
    used = activations_of(layer for layer in layers if len(layer.bias))
    smooth = [row for row in used if isinstance(row, Smooth)]
    has_slopes = any(row.parameter == "slope" for row in used)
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
        "cases": Template("".join(map(_case, used))).substitute(name=name, real=real),
        "slope": f"const {real} *slope = {name}_slopes;\n    " * has_slopes,
    }
    parts = [
        _comment(network, f"void {name}_eval(const {real} *input, {real} *output);"),
        _GUARDS.substitute(_FORMATS[real], real=real, division=_DIVISION if smooth else ""),
        _DECLARATIONS.substitute(words),
        *_tables(layers, name, real),
        *_smooth_functions(smooth, name),
        _FUNCTIONS.substitute(words),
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
    for text in claim.where if claim else ():
        lines += _quoted("only where", text)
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
            scope = "these ranges" + " and conditions" * bool(claim.where)
            lines.append(f"Evidence: {claim.evidence}, on {scope} only, rounding included.")
        if claim.side:
            lines.append(
                f"No output is ever {'below' if claim.side.sign > 0 else 'above'} its formula."
            )
        if isinstance(claim.atol, tuple):
            lines += [
                f"output[{k}] is also within {atol!r} + {claim.rtol!r} * |its formula|."
                for k, atol in enumerate(claim.atol)
            ]
        elif claim.rtol is not None:
            lines.append(f"Each is also within {claim.atol!r} + {claim.rtol!r} * |its formula|.")
        notes = [("Method:", claim.method)] * bool(claim.method)
        notes += [("Assumed:", text) for text in claim.assumptions]
        if 0 in claim.error_bounds:  # any other bound allows for flushing
            notes.append(("Assumed:", "subnormal numbers are not flushed to zero"))
        notes += [("Only where defined:", text) for text in claim.clamped]
        notes += [("The formula stands for its limit at:", text) for text in claim.singularities]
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
        codes = np.zeros(len(layer.bias), int)
        for row, units, _ in layer.groups:
            codes[units] = row.code
            if row.parameter == "slope":
                slopes += layer.slopes[units].tolist()
        kinds += codes.tolist()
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
    return cast + re.sub(r"\.?0*p", "p", value.hex()) + _SUFFIXES[real]


def _array(kind: str, name: str, items: Iterable[str]) -> str:
    rows = re.findall(r"\S.{0,93},", (", ".join(items) or "0") + ",")  # C has no empty arrays
    return f"static const {kind} {name}[] = {{\n" + "".join(f"    {r}\n" for r in rows) + "};\n"


def _case(row: Activation) -> str:
    """The branch that applies an activation to z."""
    call = f"z = ${{name}}_barrier(($real)${{name}}_{row.name}((double)z));"
    action = call if isinstance(row, Smooth) else row.c
    return f"            case {row.code}: {action} break; /* {row.name} */\n" if action else ""


def _smooth_functions(rows: Sequence[Smooth], name: str) -> list[str]:
    """The functions that stand in for libm, which work in double.

    They err by a few last places of 1, well inside what certificates assume of a runtime.
    """
    texts = [text for call, text in _HELPERS.items() if any(call in row.c for row in rows)]
    for row in rows:
        body = indent(dedent(row.c).strip(), "    ")
        texts.append(f"static double ${{name}}_{row.name}(double z)\n{{\n{body}\n}}\n")
    texts = [_FLOATING_CONSTANT.sub(rf"(double)\g<0>{_SUFFIXES['double']}", text) for text in texts]
    return [Template(text).substitute(name=name) for text in texts]
