"""Build a plan's gadgets on one circuit, lay it out, and collect what the proof needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.circuit.assembly import Assembly, assemble
from netwright.circuit.circuit import Circuit, Form, Part, Signal, above, exact, unit
from netwright.compiler.deep.budget import Budget
from netwright.compiler.gadgets.base import Gadget, Style
from netwright.compiler.gadgets.exact import Linear
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval


@dataclass(frozen=True)
class Operand:
    """An argument as a gadget receives it.

    The signal's range holds if it strays from the exact value by at most `margin`; None means
    that it holds regardless. `reach` contains both signal and exact value. `slip` is the rounding
    in the unit `holder`, if the argument was gathered into one.
    """

    signal: Signal
    margin: float | None
    reach: Interval
    holder: int | None = None
    slip: float = 0.0


@dataclass(frozen=True)
class Step:
    gadget: Gadget
    operands: list[Operand]
    error: float
    noise: float


@dataclass(frozen=True)
class Construction:
    steps: list[Step]
    assembly: Assembly
    dtype: np.dtype[Any]


def construct(
    plan: list[Gadget],
    roots: list[Expr],
    ranges: Ranges,
    budget: Budget,
    styles: Mapping[Expr, Style],
    width: int | None,
    dtype: np.dtype[Any],
    caution: float,
) -> Construction:
    """`caution` widens the margins that are left for strays."""
    circuit = Circuit(ranges.box.values(), dtype)
    forms = {v: s.form for v, s in zip(ranges.variables, circuit.inputs, strict=True)}
    allowances = budget.allowances()
    floor = caution * float(np.finfo(dtype).eps) * (2**6 if dtype == np.float32 else 2**12)

    def operand(gadget: Gadget, k: int) -> Operand:
        arg = gadget.args[k]
        form = forms[arg]
        if isinstance(gadget, Linear) and gadget.is_rational:
            return Operand(Signal(form, -math.inf, math.inf), None, Interval(-np.inf, np.inf))
        span = gadget.span(k)
        if not np.isfinite(span.magnitude):
            raise OverflowError
        if all(item < len(circuit.inputs) for item in form.terms):
            signal = _over_inputs(form, circuit)
            reach = signal.span.hull(span)
            narrow = reach.hi - reach.lo <= 1.02 * (span.hi - span.lo)
            if narrow and reach.clearance >= 0.75 * span.clearance:
                return Operand(signal, None, reach)
        margin = 6 * caution * float(budget.strays[arg].max()) + floor * float(span.magnitude)
        margin = min(max(margin, 1e-290), gadget.room(k))
        reach = span.widen(margin)
        signal = Signal(form, float(reach.lo), float(reach.hi))
        style = styles[gadget.node]
        gathers = (style.precise or gadget.is_steep()) and not gadget.is_affine
        if not gathers or style.layers < math.inf or len(form.terms) < 2:
            return Operand(signal, margin, reach)
        # Summed once, the argument's rounding is shared by all the units that read it.
        lo = exact(signal.lo)
        holder = circuit.relu(Signal(form.shift(-lo), 0.0, above(exact(signal.hi) - lo)))
        return Operand(signal._replace(form=unit(holder).shift(lo)), margin, reach, holder)

    built: list[tuple[Gadget, list[Operand], Part]] = []
    for gadget in plan:
        operands = [operand(gadget, k) for k in range(len(gadget.args))]
        allowed = 0.0 if gadget.is_exact else allowances.take(gadget.node)
        stray = max((float(budget.strays[arg].max()) for arg in gadget.args), default=0.0)
        style = replace(styles[gadget.node], stray=stray)
        part = gadget.build(circuit, [o.signal for o in operands], allowed, style)
        if not gadget.is_exact:
            allowances.spend(gadget.node, min(part.error, allowed))
        forms[gadget.node] = part.form
        built.append((gadget, operands, part))

    precise = any(style.precise for style in styles.values())
    assembly = assemble(circuit, [forms[root] for root in roots], precise=precise, width=width)
    errors = assembly.unit_errors
    steps = [
        Step(
            gadget,
            [o if o.holder is None else replace(o, slip=float(errors[o.holder])) for o in operands],
            part.error,
            part.noise(errors),
        )
        for gadget, operands, part in built
    ]
    return Construction(steps, assembly, dtype)


def _over_inputs(form: Form, circuit: Circuit) -> Signal:
    """A form in the inputs alone, with its exact range."""
    lo = hi = form.offset
    for item, weight in form.terms.items():
        ends = [weight * exact(end) for end in circuit.inputs[item][1:]]
        lo, hi = lo + min(ends), hi + max(ends)
    return Signal(form, -above(-lo), above(hi))
