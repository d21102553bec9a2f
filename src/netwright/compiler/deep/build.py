"""Build: put a plan's gadgets on one circuit, lay it out, and record what the proof needs."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netwright.circuit.assembly import assemble
from netwright.circuit.circuit import Circuit, Form, Signal, exact, unit
from netwright.compiler.deep.budget import Budget
from netwright.compiler.deep.prove import Construction, Operand, Step
from netwright.compiler.gadgets.base import Gadget, Lemma, Style
from netwright.compiler.gadgets.exact import Linear
from netwright.compiler.request import Request
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import float_above


def build(
    plan: list[Gadget],
    request: Request,
    styles: Mapping[Expr, Style],
    budget: Budget,
    caution: float,
) -> Construction:
    """`caution` widens the margins that are left for strays."""
    ranges, dtype = request.ranges, request.dtype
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
        holder = circuit.relu(Signal(form.shift(-lo), 0.0, float_above(exact(signal.hi) - lo)))
        return Operand(signal._replace(form=unit(holder).shift(lo)), margin, reach, holder)

    built: list[tuple[Gadget, list[Operand], Lemma]] = []
    for gadget in plan:
        operands = [operand(gadget, k) for k in range(len(gadget.args))]
        allowed = 0.0 if gadget.is_exact else allowances.take(gadget.node)
        stray = max((float(budget.strays[arg].max()) for arg in gadget.args), default=0.0)
        style = replace(styles[gadget.node], stray=stray)
        lemma = gadget.build(circuit, [o.signal for o in operands], allowed, style)
        if not gadget.is_exact:
            allowances.spend(gadget.node, min(lemma.part.error, allowed))
        forms[gadget.node] = lemma.part.form
        built.append((gadget, operands, lemma))

    precise = any(style.precise for style in styles.values())
    outputs = [forms[root] for root in request.roots]
    assembly = assemble(circuit, outputs, precise=precise, width=request.width)
    errors = assembly.unit_errors
    steps = [
        Step(
            gadget.node,
            gadget.args,
            [o if o.holder is None else replace(o, slip=float(errors[o.holder])) for o in operands],
            lemma,
            lemma.part.noise(errors),
            gadget.is_affine,
        )
        for gadget, operands, lemma in built
    ]
    return Construction(steps, assembly)


def _over_inputs(form: Form, circuit: Circuit) -> Signal:
    """A form in the inputs alone, with its exact range."""
    lo = hi = form.offset
    for item, weight in form.terms.items():
        ends = [weight * exact(end) for end in circuit.inputs[item][1:]]
        lo, hi = lo + min(ends), hi + max(ends)
    return Signal(form, -float_above(-lo), float_above(hi))
