"""A network's layers as C99 that needs no library and allocates nothing.

The weights are constant tables. A small network has a statement for each unit, and any other has
one loop. Both add up each unit's terms in the network's dtype. A certificate covers every order of
summation, fused or not, so it covers both. What it does not cover, such as wider registers or
another floating-point format, stops the compilation.
The texts that do not depend on the weights come first; each activation's own is in its row.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from string import Template
from textwrap import dedent, fill, indent

import numpy as np

from netwright.arrays import Bools
from netwright.formats.c_text import (
    SUFFIXES,
    array,
    literal,
    preamble,
    real_type,
    unsigned,
    without_work,
)
from netwright.network.activations import Activation, Hinge, Smooth
from netwright.network.layer import Layer, activations_of
from netwright.network.network import Network

MAX_STRAIGHT = 512  # weights and units together, in straight-line code

# Bytes of machine code, as gcc -O2 gives them on x86-64.
_LOOP_BYTES, _SUM_BYTES, _PRODUCT_BYTES, _UNIT_BYTES = 400, 4, 6, 8

_FLOATING_CONSTANT = re.compile(r"0x[\da-f.]+p[+-]?\d+|\b\d+\.\d+")

# Not every compiler announces -fassociative-math. With the weights hidden from it, and a barrier
# around each activation, all that it can do with that freedom is to reorder one unit's sum.
_LOOP = Template("""\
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

_STRAIGHT = Template("""\
void ${name}_eval(const $real *input, $real *output)
{
    const $real *volatile first_weight = ${name}_weights;
    const $real *w = first_weight;
$statements}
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

_TAIL = """\
/* The chance that a standard normal variable exceeds a >= 0: a series, or a continued fraction. */
static double ${name}_tail(double a)
{
    double scale, sum = 1;
    const double capped = a < 40 ? a : 40, rest = ${name}_decay(capped * capped / 2, &scale);
    const double density = 0.3989422804014327 * (scale + scale * rest);
    int n;
    if (capped < 2) {
        for (n = 51; n > 1; n -= 2) sum = 1 + capped * capped * sum / n;
        return 0.5 - density * capped * sum;
    }
    for (n = 120; n > 0; n--) sum = capped + n / sum;
    return density / sum;
}
"""

_HELPERS = {"${name}_decay": _DECAY, "${name}_wave": _WAVE, "${name}_tail": _TAIL}


def terms_of(network: Network) -> int:
    """The weights that are not zero and the units, outputs included: about one operation each."""
    return sum(int(np.count_nonzero(layer.weight)) + len(layer.bias) for layer in network.layers)


def is_straight(network: Network) -> bool:
    """Whether its layers are written as straight-line code, and not as a loop."""
    needs_loop = any(row.parameter == "coefficients" for row in activations_of(network.layers))
    return not needs_loop and terms_of(network) <= MAX_STRAIGHT


def layer_bytes(network: Network) -> int:
    """An estimate of the code and constants of `layers_source`, once compiled."""
    size, units = network.dtype.itemsize, sum(len(layer.bias) for layer in network.layers)
    if is_straight(network):
        terms = np.concatenate([np.append(layer.weight, layer.bias) for layer in network.layers])
        terms = terms[terms != 0]
        products = int(np.count_nonzero(abs(terms) != 1))
        return len(terms) * _SUM_BYTES + products * (size + _PRODUCT_BYTES) + units * _UNIT_BYTES
    stored = [_stored(layer) for layer in network.layers]
    weights = sum(int(kept.sum()) for kept in stored)
    columns = sum(int(kept[~kept.all(axis=1)].sum()) for kept in stored)
    return _LOOP_BYTES + weights * size + columns + units * (size + 2)


def layers_source(network: Network, name: str) -> str:
    """C that defines `NAME_eval` and `NAME_eval_in`, and goes through the layers."""
    return "\n".join((_straight if is_straight(network) else _loop)(network, name))


def _straight(network: Network, name: str) -> list[str]:
    """As in the loop, the weights are hidden from the compiler and each sum has a barrier."""
    real, weights, statements = real_type(network.dtype), {(0.0, 0): 0}, []
    uses, used = Counter[float](), dict[str, Activation]()

    def stored(weight: float) -> str:
        """Units share weights. Within one sum they do not, or a compiler could factor one out."""
        place = weights.setdefault((weight, uses[weight]), len(weights))
        uses[weight] += 1
        return f"w[{place}]"

    def term(weight: float, value: str) -> str:
        if abs(weight) == 1:
            return f"{'+' if weight > 0 else '-'} {value}"
        return f"+ {stored(weight)} * {value}"

    def define(value: str, text: str) -> str:
        statement = f"const {real} {value} = {text};"
        statements.append(fill(statement, 96, subsequent_indent="    ", break_long_words=False))
        return value

    reads = [np.ones(len(network.outputs), bool)]
    for layer in reversed(network.layers):
        reads.insert(0, (layer.weight[reads[0]] != 0).any(axis=0))
    values = {k: define(f"x{k}", f"{name}_barrier(input[{k}])") for k in np.flatnonzero(reads[0])}
    for depth, (layer, is_read) in enumerate(zip(network.layers, reads[1:], strict=True), 1):
        before, values, slopes = values, {}, layer.slopes
        kinds = {unit: kind for kind, units, _ in layer.groups for unit in np.flatnonzero(units)}
        for unit in np.flatnonzero(is_read):
            uses.clear()
            row, bias, h = layer.weight[unit], float(layer.bias[unit]), f"h{depth}_{unit}"
            terms = [term(float(row[k]), before[k]) for k in np.flatnonzero(row)]
            terms += [f"+ {stored(bias)}"] * (bias != 0 or not terms)
            total = " ".join(terms).removeprefix("+ ")
            z = values[unit] = define(f"z{depth}_{unit}", f"{name}_barrier({total})")
            if not isinstance(kind := kinds[unit], Hinge):
                used[kind.name] = kind
                action = Template(_action(kind)).substitute(name=name, real=real)
                statements += [f"{real} {h};", f"{{ {real} z = {z}; {action} {h} = z; }}"]
                values[unit] = h
            elif (slope := float(slopes[unit])) == 0:
                # A zero that it cannot see makes the compiler take a maximum, and not branch.
                values[unit] = define(h, f"w[0] > {z} ? w[0] : {z}")
            elif slope != 1:
                leak = f"{name}_barrier({z} < 0 ? {stored(slope)} * {z} : {z})"
                values[unit] = define(h, leak)
    statements += [f"output[{k}] = {value};" for k, value in values.items()]
    statements.append("(void)input, (void)w;")
    body = indent("\n".join(statements), "    ") + "\n"
    smooth = [row for row in used.values() if isinstance(row, Smooth)]
    return [
        preamble(network, name, has_series=bool(smooth)),
        array(real, f"{name}_weights", (literal(weight, real) for weight, _ in weights)),
        *_smooth_functions(smooth, name),
        _STRAIGHT.substitute(name=name, real=real, statements=body),
        without_work(name, real),
    ]


def _loop(network: Network, name: str) -> list[str]:
    layers, real = network.layers, real_type(network.dtype)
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
        "layers": len(layers),
        "second": second,
        "cases": Template("".join(map(_case, used))).substitute(name=name, real=real),
        "slope": f"const {real} *slope = {name}_slopes;\n    " * has_slopes,
    }
    return [
        preamble(network, name, second + max(widths[1::2], default=0), has_series=bool(smooth)),
        *_tables(layers, name, real),
        *_smooth_functions(smooth, name),
        _LOOP.substitute(words),
    ]


def _stored(layer: Layer) -> Bools:
    """The weights that the loop holds: those that are not zero, or all of a nearly full row."""
    kept: Bools = layer.weight != 0
    kept[kept.sum(axis=1) > 0.9 * kept.shape[1]] = True
    return kept


def _tables(layers: tuple[Layer, ...], name: str, real: str) -> Iterator[str]:
    """Each unit's terms in turn. A unit that reads the whole layer before it lists no columns."""
    weights, columns, counts, kinds, slopes = [], [], [], [], []
    for layer in layers:
        kept = _stored(layer)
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
        yield array(unsigned(whole), f"{name}_{role}", map(str, whole))
    yield f"typedef {unsigned(columns)} {name}_column;\n"
    yield array(f"{name}_column", f"{name}_columns", map(str, columns))
    biases = np.concatenate([layer.bias for layer in layers]).tolist()
    reals = {"weights": weights, "biases": biases, "slopes": slopes, "coefficients": terms}
    for role, numbers in reals.items():
        if numbers or role in ("weights", "biases"):
            yield array(real, f"{name}_{role}", (literal(value, real) for value in numbers))


def _action(row: Activation) -> str:
    """The statements that apply an activation to z."""
    call = f"z = ${{name}}_barrier(($real)${{name}}_{row.name}((double)z));"
    return call if isinstance(row, Smooth) else row.c


def _case(row: Activation) -> str:
    action = _action(row)
    return f"            case {row.code}: {action} break; /* {row.name} */\n" if action else ""


def _smooth_functions(rows: Sequence[Smooth], name: str) -> list[str]:
    """The functions that stand in for libm, which work in double.

    They err by a few last places of 1, well inside what certificates assume of a runtime.
    """
    calls = "".join(row.c for row in rows)
    calls += "".join(text for call, text in _HELPERS.items() if call in calls)
    texts = [text for call, text in _HELPERS.items() if call in calls]
    for row in rows:
        body = indent(dedent(row.c).strip(), "    ")
        texts.append(f"static double ${{name}}_{row.name}(double z)\n{{\n{body}\n}}\n")
    texts = [_FLOATING_CONSTANT.sub(rf"(double)\g<0>{SUFFIXES['double']}", text) for text in texts]
    return [Template(text).substitute(name=name) for text in texts]
