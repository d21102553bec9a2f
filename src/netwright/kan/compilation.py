"""`kan.compile`: lay a formula out in several ways, fit the smallest, and prove its bound."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from netwright.compiler.request import Request, checked_request, silent
from netwright.compiler.scaling import prepared
from netwright.compiler.witness import Witness
from netwright.errors import InputError, UnreachableError
from netwright.formula.expr import Expr, walk
from netwright.formula.extension.extend import extend
from netwright.formula.parser import deep_recursion, output_names, parse_all
from netwright.formula.sources import Untraceable, formula_texts
from netwright.kan.fitting import DEGREES, MAX_INTERVALS, Fit, Unfitted, fit_layer
from netwright.kan.layer import KANLayer
from netwright.kan.layout import Layout, Stage
from netwright.kan.lowering import STYLES, EdgeLowering, Style, variants
from netwright.kan.model import KAN
from netwright.kan.proof import prove, rounding
from netwright.network.certificate import Certificate, Evidence
from netwright.rigor.roundoff import EPSILON

_LAYER_PRICE = 3  # in nodes
_BLOAT = 4  # a KAN with so many times the coefficients of another loses, whatever its shape
_MANY = 1000  # coefficients, past which larger shapes are fitted too
_RIVALS = 4  # the most that are fitted and compared
_AIMS = (0.85, 0.6, 0.3, 0.1, 0.1, 0.1)  # the share of the tolerance that fits take, by attempt
_MAX_SPLITS = 6
_MAX_COEFFICIENTS = 5_000_000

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
    """A plan could not be fitted. It may be, with these `parts` built in more layers."""

    def __init__(self, parts: set[Expr]) -> None:
        super().__init__()
        self.parts = parts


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

    def best(self, tols: Floats) -> tuple[tuple[KANLayer, ...], Floats] | None:
        """Layers within the tolerances, and their bounds."""
        self._request.progress("laying out the KAN")
        plans, found = self._fitted_plans(tols), list[_Fitted]()
        upcoming = next(plans, None)
        while upcoming or found:
            while upcoming and len(found) < _RIVALS and self._may_win(upcoming[0], found):
                found += filter(None, [upcoming[1]()])
                upcoming = next(plans, None)
            if found:
                least = min(each.coefficients for each in found)
                winner = min(
                    found,
                    key=lambda f: (f.coefficients > _BLOAT * least, f.plan.price, f.coefficients),
                )
                found.remove(winner)
                if self._is_equal(winner.plan.roots) and (proved := self._proved(winner, tols)):
                    return proved
        return None

    @staticmethod
    def _may_win(plan: _Plan, found: list[_Fitted]) -> bool:
        return all(each.plan.price >= plan.price or each.coefficients > _MANY for each in found)

    def _fitted_plans(self, tols: Floats) -> Iterator[tuple[_Plan, Callable[[], _Fitted | None]]]:
        """Each different plan, with a function that fits it. One that fails is tried split."""
        queue, seen = self._plans(float(tols.min())), set[object]()

        def fitted(plan: _Plan) -> _Fitted | None:
            try:
                stages = plan.layout.stages()
                key = tuple(tuple(tuple(edges.items()) for edges in s.edges) for s in stages)
                if key not in seen:
                    seen.add(key)
                    return self._fit(plan, stages, _AIMS[0] * tols, {})
            except OverflowError:
                pass
            except _Failed as failure:
                if failure.parts - plan.split and len(plan.split) < _MAX_SPLITS:
                    with suppress(OverflowError):
                        split = plan.split | failure.parts
                        queue.append(self._plan(plan.roots, plan.style, split, float(tols.min())))
            return None

        while queue:
            yield (plan := queue.pop(0)), lambda plan=plan: fitted(plan)  # type: ignore[misc]

    def _fit(self, plan: _Plan, stages: list[Stage], tols: Floats, seeds: _Seeds) -> _Fitted:
        """From the outputs back, so that the slopes that magnify a layer's errors are known.

        Each row of `gains` is for one limit, of which `left` remains: an output's tolerance, or how
        far a node may stray before it leaves its grid.
        """
        self._request.progress(f"fitting a KAN of width {list(plan.layout.width)}")
        gains, left, fits, allowed = np.eye(len(tols)), tols, list[Fit](), list[Floats]()
        claims = np.array([0.02 if _is_polynomial(stage) else 1.0 for stage in stages])
        for k, stage in reversed(list(enumerate(stages))):
            left = left - gains @ stage.slips
            if not (left > 0).all():
                raise _Failed(set())
            loads = gains / (left * claims[k] / claims[: k + 1].sum())[:, None]
            own = [seeds.get((k, i), []) for i in range(len(stage.edges))]
            try:
                fit = fit_layer(stage, np.minimum(loads, 1e200), self._degrees, own)
            except Unfitted as failure:
                self._is_too_fine |= failure.is_too_fine
                raise _Failed(
                    stage.parts[failure.source] if failure.is_too_fine else set()
                ) from None
            left = left - gains @ (fit.errors.sum(axis=0) + rounding(fit.layer))
            if not (left >= 0).all() or fit.layer.coefficients.size > _MAX_COEFFICIENTS:
                raise _Failed(set())
            fits.insert(0, fit)
            allowed.insert(0, 1 / loads.max(axis=0).clip(1e-200))
            gains = np.vstack([gains @ fit.slopes.T, np.eye(fit.layer.inputs)])
            left = np.append(left, fit.pads)
        return _Fitted(plan, stages, fits, allowed)

    def _is_equal(self, roots: list[Expr]) -> bool:
        """The compiler's rewrites are untrusted, so the checker must agree with any that is used."""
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
        aims = iter(_AIMS[1:])
        while True:
            self._request.progress(f"proving the bound of {fitted.coefficients:,} coefficients")
            layers = tuple(fit.layer for fit in fitted.fits)
            small = [0.02 * a / each.inputs for a, each in zip(fitted.allowed, layers, strict=True)]
            verdict = prove(fitted.stages, layers, [fit.errors for fit in fitted.fits], small)
            if (verdict.bounds <= tols).all():
                return layers, verdict.bounds
            is_near = (verdict.bounds <= 4 * tols).all()
            if (aim := next(aims, None)) is None or not (verdict.misses or is_near):
                return None
            for k, i, point in verdict.misses:
                lo, hi = float(fitted.stages[k].spans.lo[i]), float(fitted.stages[k].spans.hi[i])
                near = (hi - lo) * np.geomspace(1e-9, 0.03, 12)
                seeds[k, i] += np.clip([point, *(point - near), *(point + near)], lo, hi).tolist()
            try:
                fitted = self._fit(fitted.plan, fitted.stages, aim * tols, seeds)
            except _Failed:
                return None

    def refusal(self) -> UnreachableError:
        """With a tolerance of one digit that does compile, if one is found."""
        request = self._request
        if not self._variants or request.largest > 1e140 or not self._plans(request.tol):
            return UnreachableError(
                "a KAN's values must stay below about 1e140; rescale the formula"
            )
        cause = "rounding leaves no room for the tolerance"
        if self._is_too_fine:
            cause = f"an edge needs more than {MAX_INTERVALS:,} intervals, or {cause}"
        tol = max(request.tol, 100 * EPSILON * request.largest)
        for factor in (10, 30, 100, 1000, 1e4):
            tol = float(f"{tol * factor:.0e}")
            if tol < math.inf and self.best(np.maximum(request.tols, tol)):
                return UnreachableError(
                    f"{cause}; shrink the box, or raise the tolerance to {tol:g}"
                )
        return UnreachableError(f"{cause}; shrink the box")


def _is_polynomial(stage: Stage) -> bool:
    """Whether all edges are, so that splines will as a rule hold them exactly."""
    return all(
        not node.variables
        or node.op in ("var", "add")
        or (node.op == "mul" and all(p.denominator == 1 and p > 0 for p in node.numbers))
        for node in walk(body for edges in stage.edges for body in edges.values())
    )
