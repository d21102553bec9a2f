"""`kan.compile`: lay a formula out in several ways, fit the smallest, and prove its bound."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.arguments import check_count, listed_tolerances, whole_number
from netwright.arrays import Floats
from netwright.checker.series.bsplines import MAX_DEGREE
from netwright.checker.untrusted import BadFile, Rejected
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.extensions import check_jumps
from netwright.compiler.request import Request, checked_request
from netwright.compiler.scaling import prepared
from netwright.compiler.witness import Witness
from netwright.errors import InputError, UnreachableError
from netwright.formula.expr import Expr, walk
from netwright.formula.extension.extend import extend
from netwright.formula.parser import deep_recursion, output_names, parse_all
from netwright.formula.sources import Untraceable, formula_texts
from netwright.kan.fitting import DEGREES, MAX_INTERVALS, Fit, Unfitted, around, fit_layer
from netwright.kan.layer import KANLayer
from netwright.kan.layout import Layout, Stage
from netwright.kan.lowering import STYLES, EdgeLowering, Style, variants
from netwright.kan.model import KAN
from netwright.kan.proof import prove, rounding
from netwright.network.certificate import Certificate, Evidence
from netwright.progress import silent
from netwright.rigor.roundoff import EPSILON

_LAYER_PRICE = 3  # in nodes
_BLOAT = 4  # a KAN with so many times the coefficients of another loses, whatever its shape
_MANY = 1000  # coefficients, past which larger shapes are fitted too
_RIVALS = 4  # the most that are fitted and compared
_AIM = 0.85  # the share of the tolerance that sampled errors take; a proof adds about a tenth
_ATTEMPTS = 12
_PLANS, _PLANS_FOR_ADVICE = 12, 2  # the most that are fitted
_EXACT_CLAIM = 0.02  # of a layer of polynomials on the tolerance, against 1 for any other

_Seeds = dict[tuple[int, int], list[float]]


def compile(
    formula: object,
    domain: Mapping[Any, Any],
    tol: float | Sequence[float],
    *,
    where: object = (),
    degree: int | None = None,
    progress: Callable[[str], None] = silent,
) -> KAN:
    """Build a KAN of plain sums of splines that is proved to stay within `tol` of `formula`.

    The bound covers the stored coefficients, and their evaluation in float64 here and in pykan.

    Parameters
    ----------
    formula, domain, tol, where, progress
        As for `netwright.compile`, except that a function must be one that can be traced.
    degree
        That of every spline. By default each layer gets the one, up to 5, that takes the fewest
        coefficients.

    Raises
    ------
    InputError
        If the request is malformed, the domain is empty, or the formula is undefined on it.
    UnreachableError
        If no KAN is found that meets it; the message says what can be met.
    UndecidedError
        If the formula can be proved neither defined nor undefined.
    """
    if tol is None:
        raise InputError("no tolerance is given; give `tol`")
    usual: dict[str, Any] = {"activation": "relu", "dtype": "float64", "minimize": "units"}
    usual |= dict.fromkeys(("rtol", "side", "depth", "width"))
    request = checked_request(domain, tol, where=where, **usual)
    degrees = DEGREES if degree is None else (whole_number(degree, "the degree", 1, MAX_DEGREE),)
    progress("reading the formulas")
    try:
        texts = formula_texts(formula, list(request.ranges.box))
    except Untraceable as refusal:
        raise InputError(f"a KAN is built from a formula, and netwright {refusal}") from None
    check_count(len(listed_tolerances(tol)), len(texts))
    parsed, outputs = parse_all(texts, request.ranges.whole), output_names(texts)
    with deep_recursion(), np.errstate(all="ignore"):
        extensions = [extend(each, request.ranges) for each in parsed]
        request = replace(request, roots=[each.root for each in extensions], progress=progress)
        check_jumps(extensions, request)
        builder = _Builder(request, degrees)
        if (built := builder.best(np.array(request.tols))) is None:
            check_jumps(extensions, request, 0.3)
            raise builder.refusal()
    certificate = Certificate(
        formulas=tuple(texts),
        domain=request.ranges.whole,
        where=request.where,
        error_bounds=tuple(built[1].tolist()),
        evidence=Evidence.PROVED,
        clamped=tuple(dict.fromkeys(part for each in extensions for part in each.clamped)),
        singularities=tuple(dict.fromkeys(p for each in extensions for p in each.singularities)),
    )
    return KAN(built[0], outputs=outputs, certificate=certificate)


@dataclass(frozen=True, eq=False)
class _Plan:
    roots: list[Expr]
    style: Style
    split: frozenset[Expr]
    layout: Layout

    @property
    def price(self) -> int:
        return _LAYER_PRICE * len(self.layout.width) + sum(self.layout.width)


@dataclass(frozen=True, eq=False)
class _Fitted:
    """An error of `allowed[k][j]` in sum j of layer k would take all of that layer's share."""

    plan: _Plan
    stages: list[Stage]
    fits: list[Fit]
    allowed: list[Floats]

    @property
    def coefficients(self) -> int:
        return sum(fit.layer.coefficients.size for fit in self.fits)


class _Failed(Exception):
    """A plan's `layer` could not be fitted. It may be, with these `parts` built in more layers."""

    def __init__(self, layer: int, parts: set[Expr]) -> None:
        super().__init__(layer)
        self.layer, self.parts = layer, parts


class _Builder:
    def __init__(self, request: Request, degrees: Sequence[int]) -> None:
        self._request, self._degrees = request, degrees
        self._algebra, self._is_too_fine = Algebra(SignedRanges(request.ranges)), False
        is_finite = all(np.isfinite(request.ranges.samples(root)).all() for root in request.roots)
        self._roots = prepared(request.roots, self._algebra) if is_finite else []
        self._variants = list(variants(self._roots, self._algebra)) if is_finite else []

    def _plan(self, roots: list[Expr], style: Style, split: frozenset[Expr], tol: float) -> _Plan:
        lowering = EdgeLowering(self._algebra, style, split, tol)
        outputs = [lowering.form(root) for root in roots]
        return _Plan(roots, style, split, Layout(lowering.inputs, outputs, composes=not split))

    def _plans(self, tol: float) -> list[_Plan]:
        """From the fewest layers and nodes up."""
        plans = []
        for roots in self._variants:
            has_products = any(
                node.op == "mul" and len(node.args) > 1 and self._algebra.chain(node)[-1] is node
                for node in walk(roots)
            )
            for style in STYLES if has_products else STYLES[:1]:
                with suppress(OverflowError):
                    plans.append(self._plan(roots, style, frozenset(), tol))
        return sorted(plans, key=lambda plan: plan.price)

    def best(self, tols: Floats, most: int = _PLANS) -> tuple[tuple[KANLayer, ...], Floats] | None:
        """Layers within the tolerances, and their bounds, from the first `most` different plans."""
        self._request.progress("laying out the KAN")
        queue, found, seen = self._plans(float(tols.min())), list[_Fitted](), set[object]()
        while True:
            while queue and len(seen) < most and len(found) < _RIVALS and _may_win(queue[0], found):
                plan = queue.pop(0)
                with suppress(OverflowError):
                    stages = plan.layout.stages()
                    key = tuple(tuple(edges.items()) for stage in stages for edges in stage.edges)
                    if key in seen:
                        continue
                    seen.add(key)
                    try:
                        found.append(self._fit(plan, stages, _AIM * tols, {}))
                    except _Failed as failure:
                        if failure.parts - plan.split:
                            split = plan.split | failure.parts
                            queue.append(self._plan(plan.roots, plan.style, split, tols.min()))
            if not found:
                return None
            limit = _BLOAT * min(each.coefficients for each in found)
            winner = min(
                found, key=lambda f: (f.coefficients > limit, f.plan.price, f.coefficients)
            )
            found.remove(winner)
            if self._is_equal(winner.plan.roots) and (proved := self._proved(winner, tols)):
                return proved

    def _fit(self, plan: _Plan, stages: list[Stage], tols: Floats, seeds: _Seeds) -> _Fitted:
        """The layers share the tolerance by their claims. One that falls short claims more."""
        self._request.progress(f"fitting a KAN of width {list(plan.layout.width)}")
        claims = np.array([_EXACT_CLAIM if _is_polynomial(stage) else 1.0 for stage in stages])
        while True:
            try:
                return _Fitted(plan, stages, *self._fit_layers(stages, claims, tols, seeds))
            except _Failed as failure:
                if failure.parts or failure.layer == len(stages) - 1 or claims[failure.layer] > 1:
                    raise
                claims[failure.layer] = 3.0 * len(stages)

    def _fit_layers(
        self, stages: list[Stage], claims: Floats, tols: Floats, seeds: _Seeds
    ) -> tuple[list[Fit], list[Floats]]:
        """From the outputs back, so that the slopes that magnify a layer's errors are known.

        Each row of `gains` is for one limit, of which `left` remains: an output's tolerance, or how
        far a node may stray before it leaves its grid.
        """
        gains, left, fits, allowed = np.eye(len(tols)), tols, list[Fit](), list[Floats]()
        for k, stage in reversed(list(enumerate(stages))):
            own, fixed = [seeds.get((k, i), []) for i in range(len(stage.edges))], stage.slips
            for _ in range(2):  # what a layer rounds is known only once it is fitted
                if not ((room := left - gains @ fixed) > 0).all():
                    raise _Failed(k, set())
                loads = gains / (room * claims[k] / claims[: k + 1].sum())[:, None]
                try:
                    fit = fit_layer(stage, np.minimum(loads, 1e200), self._degrees, own)
                except Unfitted as failure:
                    self._is_too_fine |= failure.is_too_fine
                    parts = stage.parts[failure.source] if failure.is_too_fine else set()
                    raise _Failed(k, parts) from None
                fixed = stage.slips + 1.1 * rounding(fit.layer)
                if (gains @ (fit.errors.sum(axis=0) + fixed) <= left).all():
                    break
            fits.insert(0, fit)
            allowed.insert(0, 1 / loads.max(axis=0).clip(1e-200))
            left = np.append(left - gains @ (fit.errors.sum(axis=0) + fixed), fit.pads)
            gains = np.vstack([gains @ fit.slopes.T, np.eye(fit.layer.inputs)])
        return fits, allowed

    def _is_equal(self, roots: list[Expr]) -> bool:
        """The compiler's rewrites are untrusted, so the checker must confirm any that is used."""
        given, algebra = self._request.roots, self._algebra
        if roots is self._roots and roots == algebra.simplify(given):
            return True
        pairs = [*zip(given, self._roots, strict=True), *zip(self._roots, roots, strict=True)]
        with suppress(Rejected, BadFile):
            nodes = [*roots, *algebra.ranges.variables]
            witness = Witness(algebra.ranges, given, nodes, pairs, algebra.why)
            ends = zip(map(witness.node, given), map(witness.node, roots), strict=True)
            return all(witness.facts.are_equal(a, b) for a, b in ends)
        return False

    def _proved(self, fitted: _Fitted, tols: Floats) -> tuple[tuple[KANLayer, ...], Floats] | None:
        """Where the proof finds more error than the samples did, fit again."""
        seeds: _Seeds = defaultdict(list)
        aim = _AIM
        for _ in range(_ATTEMPTS):
            self._request.progress(f"proving the bound of {fitted.coefficients:,} coefficients")
            layers = tuple(fit.layer for fit in fitted.fits)
            small = [0.02 * a / each.inputs for a, each in zip(fitted.allowed, layers, strict=True)]
            verdict = prove(fitted.stages, layers, [fit.errors for fit in fitted.fits], small)
            if (verdict.bounds <= tols).all():
                return layers, verdict.bounds
            excess = float((verdict.bounds / tols).max())
            aim *= 0.9 / min(excess, 2.0) if excess < math.inf else 1.0
            if aim < 0.05 or not (verdict.misses or excess <= 4):
                break
            for k, i, point in verdict.misses:
                span = fitted.stages[k].spans[i]
                seeds[k, i] += [point, *around(point, float(span.lo), float(span.hi))]
            try:
                fitted = self._fit(fitted.plan, fitted.stages, aim * tols, seeds)
            except _Failed:
                break
        return None

    def refusal(self) -> UnreachableError:
        """With a tolerance of one digit that does compile, if one is found."""
        request = self._request
        if not self._variants or request.largest > 1e140 or not self._plans(request.tol):
            return UnreachableError(
                "a KAN's values must stay below about 1e140; rescale the formula"
            )
        cause = "rounding leaves no room for the tolerance"
        if any(node.op == "step" for node in walk(request.roots)):
            cause = f"the formula jumps, and that or {cause}"
        if self._is_too_fine:
            cause = f"an edge needs more than {MAX_INTERVALS:,} intervals, or {cause}"
        failed, met = max(request.tol, 10 * EPSILON * request.largest), math.inf
        for turn in range(8):
            trial = failed * 10.0 ** (1 + turn) if met == math.inf else math.sqrt(failed * met)
            if met <= 4 * failed or not (trial := float(f"{trial:.0e}")) < met:
                break
            is_met = self.best(np.maximum(request.tols, trial), _PLANS_FOR_ADVICE)
            failed, met = (failed, trial) if is_met else (trial, met)
        looser = f", or raise the tolerance: {met:g} can be met" if met < math.inf else ""
        return UnreachableError(f"{cause}; shrink the box{looser}")


def _may_win(plan: _Plan, found: list[_Fitted]) -> bool:
    return all(each.plan.price >= plan.price or each.coefficients > _MANY for each in found)


def _is_polynomial(stage: Stage) -> bool:
    """Whether all edges are, so that splines will as a rule hold them exactly."""
    return all(
        not node.variables
        or node.op in ("var", "add")
        or (node.op == "mul" and all(p.denominator == 1 and p > 0 for p in node.numbers))
        for node in walk(body for edges in stage.edges for body in edges.values())
    )
