"""The parts of an exported C file that do not depend on the weights."""

import re
from collections.abc import Sequence
from string import Template

from netwright.network.activations import ACTIVATIONS

# A constant without a suffix is a float under -fsingle-precision-constant. A long double holds
# every double exactly under any flag, and is converted when the file is compiled.
SUFFIXES = {"float": "f", "double": "L"}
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
# It lets a processor's estimate of a reciprocal stand for a division, and only the series divide.
_DIVISION = """\
#ifdef __RECIPROCAL_MATH__
#error "The error bound does not cover -freciprocal-math. Pass -fno-reciprocal-math for this file."
#endif
"""

DECLARATIONS = Template("""\
#define ${name}_INPUTS $inputs
#define ${name}_OUTPUTS $outputs
#define ${name}_WORK $work

/* The first keeps ${name}_WORK numbers on the stack; the second takes room for them from you. */
void ${name}_eval(const $real *input, $real *output);
void ${name}_eval_in(const $real *input, $real *output, $real *work);
""")

# Not every compiler announces -fassociative-math. With the weights hidden from it, and a barrier
# around each activation, all that it can do with that freedom is to reorder one unit's sum.
FUNCTIONS = Template("""\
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

_CASES = {
    "relu": "z = z < 0 ? 0 : z;",
    "leaky_relu": "z = ${name}_barrier(z < 0 ? *slope * z : z); slope++;",
    "step": "z = z > 0 ? 1 : z <= 0 ? 0 : z;",
    "tanh": "z = ${name}_barrier(($real)${name}_tanh((double)z));",
    "sigmoid": "z = ${name}_barrier(($real)${name}_sigmoid((double)z));",
    "abs": "z = z < 0 ? -z : z;",
    "square": "z = ${name}_barrier(z * z);",
    "cos": "z = ${name}_barrier(($real)${name}_wave((double)z, 0));",
    "sin": "z = ${name}_barrier(($real)${name}_wave((double)z, 1));",
    "polynomial": """{
                const $real at = z;
                k = ${name}_starts[layer + 1];
                for (z = ${name}_coefficients[--k]; k > ${name}_starts[layer];)
                    z = ${name}_barrier(z * at + ${name}_coefficients[--k]);
            }""",
}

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

_WAVES = ("cos", "sin")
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

_SMOOTH = {
    "tanh": """\
static double ${name}_tanh(double z)
{
    double scale;
    const double rest = ${name}_decay(z < 0 ? -2 * z : 2 * z, &scale);
    const double fall = (1 - scale) - scale * rest, size = fall / (2 - fall);
    return z > 0 ? size : z < 0 ? -size : z;
}
""",
    "sigmoid": """\
static double ${name}_sigmoid(double z)
{
    double scale;
    const double rest = ${name}_decay(z < 0 ? -z : z, &scale);
    const double small = scale + scale * rest, tail = small / (1 + small);
    return z >= 0 ? 1 - tail : z < 0 ? tail : z;
}
""",
}


def guards(used: Sequence[str], real: str) -> str:
    """The checks that stop the compilation where the arithmetic is not what certificates cover."""
    divides = any(kind in used for kind in (*_SMOOTH, *_WAVES))
    return _GUARDS.substitute(_FORMATS[real], real=real, division=_DIVISION if divides else "")


def cases(used: Sequence[str], name: str, real: str) -> str:
    """The branches that apply these activations to z. NaN stays NaN."""
    lines = (
        f"            case {ACTIVATIONS[kind].code}: {_CASES[kind]} break; /* {kind} */\n"
        for kind in used
        if kind != "identity"
    )
    return Template("".join(lines)).substitute(name=name, real=real)


def smooth_functions(used: Sequence[str], name: str) -> list[str]:
    """The functions that stand in for libm, which work in double.

    They err by a few last places of 1, well inside what certificates assume of a runtime.
    """
    texts = [_SMOOTH[kind] for kind in used if kind in _SMOOTH]
    texts = [_DECAY] * bool(texts) + texts + [_WAVE] * any(kind in used for kind in _WAVES)
    texts = [_FLOATING_CONSTANT.sub(rf"(double)\g<0>{SUFFIXES['double']}", text) for text in texts]
    return [Template(text).substitute(name=name) for text in texts]
