"""Hunt for a point at which a saved network breaks its certificate.

The file is read, the formulas are evaluated and the network is run without any code of netwright.
"""

import base64
import itertools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from oracles import ORDERS, Reference, Undefined, mp, run_onnx, sums_by_matrices, sums_in_order


class Broken(AssertionError):
    """A certificate is false."""


class Effort(NamedTuple):
    """How many `points` are sampled, from how many of them the error is climbed, and how finely."""

    points: int
    climbs: int
    radii: int
    halvings: int
    orders: tuple[str, ...]


THOROUGH = Effort(3000, 12, 24, 50, tuple(ORDERS))
QUICK = Effort(600, 4, 8, 16, ("positive first",))


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


class Saved:
    """The layers and the certificate in a file that is a chain of Gemm and Relu."""

    def __init__(self, path):
        model = onnx.load(path)
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
        gemms = (node for node in model.graph.node if node.op_type == "Gemm")
        self.layers = [Layer(*(arrays[name] for name in node.input[1:])) for node in gemms]
        (text,) = (entry.value for entry in model.metadata_props if entry.key == "netwright")
        record = json.loads(text)["certificate"]
        self.box = {name: (lo, hi) for name, lo, hi in record["domain"]}
        self.references = [Reference(text, self.box) for text in record["formulas"]]
        self.conditions = [Reference(text, self.box) for text in record.get("where", ())]
        self.has_limits = bool(record.get("singularities"))
        self.bounds, self.is_clamped = record["error_bounds"], bool(record["clamped"])
        self.side = {None: 0, "upper": 1, "lower": -1}[record.get("side")]
        self.band = (np.array(record["atol"]), record["rtol"]) if "rtol" in record else None
        self.unit_bounds = [
            np.frombuffer(base64.b64decode(text), "<f8").reshape(-1, 2)
            for text in record["unit_bounds"] or ()
        ]

    def rough(self, points):
        return np.column_stack([reference.rough(points) for reference in self.references])

    def holds(self, points):
        """Which points seem to meet the conditions."""
        return np.all([np.ones(len(points)), *(c.rough(points) for c in self.conditions)], axis=0)

    def precise(self, point):
        """The formulas' values or limits; None outside the domain."""
        if not all(condition.precise(point) for condition in self.conditions):
            return None
        if not self.has_limits:
            return [reference.precise(point) for reference in self.references]
        centre = np.mean(list(self.box.values()), axis=1)
        return [reference.limit(point, centre) for reference in self.references]

    def badness(self, points):
        """About how far each point's error is towards either end of what is allowed."""
        wanted, allowed = self.rough(points), np.array(self.bounds, float)
        errors = sums_by_matrices(self.layers, points)[-1] - wanted
        if self.band:
            allowed = np.minimum(allowed, self.band[0] + self.band[1] * abs(wanted))
        shares = errors / allowed
        shares = np.nan_to_num(abs(2 * shares - self.side if self.side else shares))
        return shares.max(axis=1) * self.holds(points)


def spread(box, count, rng):
    """Every corner, then points on faces, near faces, near zero and anywhere."""
    lo, hi = np.array(list(box.values()), float).T
    shares = rng.uniform(size=(count, len(box)))
    kind = rng.uniform(size=shares.shape) * np.linspace(1, 4, count)[:, None]
    near = 10 ** rng.uniform(-17, -1, shares.shape)
    shares = np.select(
        [kind < 0.4, kind < 0.6], [shares.round(), abs(shares.round() - near)], shares
    )
    points = lo * (1 - shares) + hi * shares
    points = np.where(kind < 0.1, near * rng.integers(-1, 2, shares.shape) * (hi - lo), points)
    return np.clip([*itertools.product(*box.values()), *points], lo, hi)


def near_knots(layers, points, rng, effort):
    """Pairs of points as close as bisection gets, between which some unit switches."""

    def pattern(at):
        return np.hstack(sums_by_matrices(layers, at)) > 0

    a, b = rng.choice(points, (2, 4 * effort.climbs))
    start, index = pattern(a), np.arange(len(a))
    unit = ((start != pattern(b)) * rng.uniform(size=start.shape)).argmax(axis=1)
    for _ in range(effort.halvings):
        middle = a / 2 + b / 2
        same = (pattern(middle) == start)[index, unit, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    return np.vstack([a, b])


def near_switches(saved, points, rng, effort):
    """Points on and beside each switch, each zero of a divisor, and each condition's boundary."""
    found = [points[:0]]
    for reference in (*saved.references, *saved.conditions):
        for k, row in enumerate(reference.switches(points)[:-1]):
            if not ((row > 0).any() and (row <= 0).any()):
                continue
            a, b = (rng.choice(points[side], effort.climbs // 2) for side in (row > 0, row <= 0))
            away = a - b
            for _ in range(60):
                is_up = reference.switches(middle := a / 2 + b / 2)[k][:, None] > 0
                a, b = np.where(is_up, middle, a), np.where(is_up, b, middle)
            found += [a, b, a.round(6), *(a + away * step for step in (1e-12, -1e-9, 1e-6, -1e-4))]
    return np.vstack(found)


def suspects(saved, rng, effort):
    """Many points of the box, and the few among them where the error looks largest."""
    box = saved.box
    lo, hi = np.array(list(box.values()), float).T
    points = spread(box, effort.points, rng)
    knots = np.clip(near_knots(saved.layers, points, rng, effort), lo, hi)
    tiny = np.finfo(saved.layers[0].weight.dtype).smallest_subnormal * np.array([[-3.0], [5.0]])
    tiny = np.clip(tiny, lo, hi)
    switches = np.clip(near_switches(saved, points, rng, effort), lo, hi)
    points = np.vstack([points, knots, switches])
    worst = points[np.argsort(-saved.badness(points))[: effort.climbs]]
    for radius in np.geomspace(0.1, 10 ** (-1 - effort.radii / 3), effort.radii):
        steps = rng.normal(size=(len(worst), 24, len(box))) * radius * (hi - lo)
        steps[:, 0] = 0
        tries = np.clip(worst[:, None] + steps, lo, hi)
        best = saved.badness(tries.reshape(-1, len(box))).reshape(len(worst), -1).argmax(axis=1)
        worst = tries[np.arange(len(worst)), best]
    corners = points[: min(2 ** len(box), 64) + effort.climbs]
    return points, np.vstack([worst, corners, knots[::8], tiny, switches])


def _share(saved, got, value, bound, atol, where):
    """The share that one output uses of the error allowed."""
    if saved.band:
        bound = min(bound, atol + saved.band[1] * abs(value))
    own = mp.ldexp(abs(value) + bound, -300)  # mpmath's own rounding
    own += 1e-20 * saved.has_limits  # a limit is taken from a point 2⁻²⁰⁰ away
    if not (error := abs(got - value) - own) <= bound:
        raise Broken(f"an output errs by {float(error)}, past {float(bound)}, at {where}")
    if not saved.side * (got - value) >= -own:
        raise Broken(f"an output is on the wrong side at {where}")
    return float(error / bound) if bound else 0.0


@np.errstate(all="ignore")
def hunt(path, effort=THOROUGH, kernel=None):
    """The largest share of its bound that an output is seen to use; `Broken` past 1.

    The network is run by onnxruntime, by NumPy with its sums in several orders, and by `kernel`.
    """
    saved = Saved(path)
    many, few = suspects(saved, np.random.default_rng(0), effort)

    wanted = {}
    for i, point in enumerate(few):
        try:
            if values := saved.precise(point):
                wanted[i] = values
        except Undefined:
            if not saved.is_clamped:
                raise Broken(f"a formula is undefined at {point.tolist()}") from None
    if not wanted:
        return 0.0
    few, many = few[list(wanted)], many[saved.holds(many)]
    atols = np.broadcast_to(saved.band[0] if saved.band else 0.0, len(saved.bounds)).tolist()
    if saved.is_clamped:
        many = many[np.isfinite(saved.rough(many)).all(axis=1)]

    runs = {order: sums_in_order(saved.layers, few, order) for order in effort.orders}
    outputs = {order: sums[-1] for order, sums in runs.items()}
    outputs["onnxruntime"] = run_onnx(path, few.astype(saved.layers[0].weight.dtype))
    if kernel:
        outputs["kernel"] = kernel(few)
    share = 0.0
    for way, rows in outputs.items():
        for point, row, values in zip(few.tolist(), rows.tolist(), wanted.values(), strict=True):
            for each in zip(row, values, saved.bounds, atols, strict=True):
                share = max(share, _share(saved, *each, f"{point} ({way})"))

    runs["matrices"] = sums_by_matrices(saved.layers, many)
    for way, sums in runs.items() if saved.unit_bounds else ():
        for k, (values, bounds) in enumerate(zip(sums[:-1], saved.unit_bounds, strict=True)):
            if not ((bounds[:, 0] <= values) & (values <= bounds[:, 1])).all():
                raise Broken(f"a unit of layer {k} leaves its bounds ({way})")
    return share
