"""Train a ReLU network of a given shape with PyTorch, as a yardstick for the compiled one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.formats.torch_files import torch_library
from netwright.formula.box import Box, restricted
from netwright.formula.evaluate import evaluate, sample_step
from netwright.formula.expr import Expr
from netwright.formula.extension.extend import extend
from netwright.formula.parser import deep_recursion, parse_all
from netwright.formula.ranges import Ranges
from netwright.network.certificate import Evidence

STEPS = 1500
_POINTS, _TEST_POINTS = 1024, 32 * 1024
_MAX_DRAWS = 32  # of all the points, to find enough in the domain
_MAX_WORK = 300_000  # multiplications a point, with each unit as 50


@dataclass(frozen=True)
class Trained:
    """The largest and the root-mean-square error of the worst output, on fresh uniform samples."""

    max_error: float
    rms_error: float
    samples: int
    steps: int
    evidence: Evidence = Evidence.ESTIMATED


def check_ready(seed: object) -> None:
    """Raise now what `train` would raise after everything has been compiled."""
    whole_number(seed, "the seed")
    torch_library()


def is_affordable(sizes: Sequence[int]) -> bool:
    """Whether a dense network of these sizes, inputs first, trains within about a minute."""
    return sum(a * b + 50 * b for a, b in pairwise(sizes)) <= _MAX_WORK


def train(
    formulas: Sequence[str],
    box: Box,
    widths: Sequence[int],
    *,
    where: Sequence[str] = (),
    seed: int = 0,
    steps: int = STEPS,
) -> Trained:
    """Fit the mean squared error in float64: two thirds of the steps by Adam, the rest by L-BFGS.

    Inputs and outputs are normalised. The result depends on `seed` and on no global state.
    """
    torch, random = torch_library(), np.random.default_rng(seed)
    ranges = restricted(box, where)
    with deep_recursion(), np.errstate(all="ignore"):
        roots = [extend(formula, ranges).root for formula in parse_all(formulas, box)]
    x, y = _data(roots, ranges, _POINTS, random)
    centre = y.min(axis=0) / 2 + y.max(axis=0) / 2
    spread = float(abs(y - centre).max()) or 1.0
    inputs, wanted = torch.tensor(x), torch.tensor((y - centre) / spread)
    layers = [
        [torch.tensor(array, requires_grad=True) for array in layer]
        for layer in _initial(x, [*widths, len(formulas)], random)
    ]
    parameters = [array for layer in layers for array in layer]

    def model(values: Any) -> Any:
        for weight, bias in layers[:-1]:
            values = torch.addmm(bias, values, weight).relu()
        return torch.addmm(layers[-1][1], values, layers[-1][0])

    least, best = math.inf, [array.detach().clone() for array in parameters]

    def loss() -> Any:
        nonlocal least, best
        adam.zero_grad()
        value = 1e6 * (model(inputs) - wanted).square().mean()  # past L-BFGS's absolute thresholds
        if value.item() < least:
            least, best = value.item(), [array.detach().clone() for array in parameters]
        value.backward()
        return value

    adam = torch.optim.Adam(parameters, foreach=True)
    polish = steps // 3
    lbfgs = torch.optim.LBFGS(
        parameters,
        max_iter=polish,
        max_eval=polish,
        tolerance_grad=0,
        tolerance_change=0,
        history_size=30,
        line_search_fn="strong_wolfe",
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the order of summation, and so the result, depends on it
    try:
        for step in range(steps - polish):
            adam.param_groups[0]["lr"] = 1e-2 * 0.01 ** (step / (steps - polish))
            adam.step(loss)
        lbfgs.step(loss)
        x, y = _data(roots, ranges, _TEST_POINTS, random)
        with torch.no_grad():
            for array, kept in zip(parameters, best, strict=True):
                array.copy_(kept)
            fitted = torch.cat([model(block) for block in torch.tensor(x).split(_POINTS)]).numpy()
    finally:
        torch.set_num_threads(threads)
    errors = abs(fitted - (y - centre) / spread)
    rms = np.sqrt(np.square(errors).mean(axis=0)).max()
    return Trained(spread * float(errors.max()), spread * float(rms), len(x), steps)


def _data(
    roots: Sequence[Expr], ranges: Ranges, count: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Points (count, inputs) of the domain, with its box scaled to [-1, 1], and their values.

    They come from Latin hypercubes. A domain that those seldom hit is filled from chords instead.
    """
    lo, hi = ranges.limits.lo[:, None], ranges.limits.hi[:, None]

    def placed(shares: Floats) -> Floats:
        return np.clip(lo * (1 - shares) + hi * shares, lo, hi)

    shares = np.empty((len(lo), 0))
    for _ in range(_MAX_DRAWS):
        strata = random.permuted(np.tile(np.arange(count), (len(lo), 1)), axis=1)
        drawn = (strata + random.uniform(size=strata.shape)) / count
        shares = np.hstack([shares, drawn[:, ranges.region.seems_to_contain(placed(drawn))]])
        if shares.shape[1] >= count:
            break
    shares = shares[:, :count]
    points = placed(shares)
    if missing := count - shares.shape[1]:
        a, b = (
            ranges.points[:, random.integers(ranges.points.shape[1], size=missing)] for _ in "ab"
        )
        more = ranges.region.drawn_in(a + (b - a) * random.uniform(size=missing), a)
        points = np.hstack([points, more])
        shares = np.hstack([shares, (more - lo) / np.where(lo < hi, hi - lo, 1.0)])
    values = evaluate(roots, dict(zip(ranges.variables, points, strict=True)), sample_step)
    return 2 * shares.T - 1, np.column_stack([np.broadcast_to(v, count) for v in values])


def _initial(
    x: Floats, sizes: Sequence[int], random: np.random.Generator
) -> list[tuple[Floats, Floats]]:
    """Random weights, with each unit's kink among the data: narrow, deep chains die otherwise."""
    layers = []
    for size in sizes[:-1]:
        weight = random.normal(size=(x.shape[1], size))
        weight /= np.maximum((x @ weight).std(axis=0), 0.1)
        ranked = np.sort(x @ weight, axis=0)
        bias = -ranked[random.integers(len(x) * 3 // 4, size=size), np.arange(size)]
        layers.append((weight, bias))
        x = np.maximum(x @ weight + bias, 0.0)
    weight = random.normal(size=(x.shape[1], sizes[-1])) / x.shape[1]
    return [*layers, (weight, np.zeros(sizes[-1]))]
