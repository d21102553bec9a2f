"""The parts of an exported C file that do not depend on the weights."""

from collections.abc import Sequence
from string import Template

from netwright.network.activations import ACTIVATIONS

_GUARDS = Template("""\
#include <float.h>

#ifndef NETWRIGHT_ANY_ARITHMETIC /* Define it to compile regardless, and give up the bound. */
#if FLT_RADIX != 2 || $format
#error "The error bound needs $real to be IEEE 754 $standard."
#endif
#if $wider
#error "The error bound does not cover excess precision. On x86, pass -msse2 -mfpmath=sse."
#endif
#ifdef __FAST_MATH__
#error "The error bound does not cover -ffast-math. Pass -fno-fast-math for this file."
#endif
#endif
""")
# Methods 16, 32 and 64 widen only the types that have fewer bits than that.
_WIDER = "FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32"
FLOAT_GUARDS = _GUARDS.substitute(
    format="FLT_MANT_DIG != 24", real="float", standard="binary32", wider=_WIDER
)
DOUBLE_GUARDS = _GUARDS.substitute(
    format="DBL_MANT_DIG != 53",
    real="double",
    standard="binary64",
    wider=f"{_WIDER} \\\n    && FLT_EVAL_METHOD != 1 && FLT_EVAL_METHOD != 64",
)

DECLARATIONS = Template("""\
#define ${name}_INPUTS $inputs
#define ${name}_OUTPUTS $outputs
#define ${name}_WORK $work

/* The first keeps ${name}_WORK numbers on the stack; the second takes room for them from you. */
void ${name}_eval(const $real *input, $real *output);
void ${name}_eval_in(const $real *input, $real *output, $real *work);
""")

FUNCTIONS = Template("""\
void ${name}_eval_in(const $real *input, $real *output, $real *work)
{
    const $real *weight = ${name}_weights, *before = input;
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
    "leaky_relu": "z = z < 0 ? *slope * z : z; slope++;",
    "step": "z = z > 0 ? 1 : z <= 0 ? 0 : z;",
    "tanh": "z = ($real)${name}_tanh((double)z);",
    "sigmoid": "z = ($real)${name}_sigmoid((double)z);",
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
    return [Template(text).substitute(name=name) for text in [_DECAY] * bool(texts) + texts]
