"""`netwright.frontier`: the smallest network built at each depth, beside the smallest possible."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from netwright.compiler import training
from netwright.compiler.compile import compile
from netwright.compiler.lower.bound import lower_bound
from netwright.compiler.lower.result import LowerBound, Norm, checked_depth
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.formula.sources import condition_texts, formula_texts
from netwright.network.network import Network
from netwright.parallel import Workers, checked_executor, completed
from netwright.progress import silent

_EVERY_DEPTH, _GROWTH = 12, 1.3
_MAX_UNITS = 100_000  # a depth that is proved to need more is not tried
_LAST_UNITS = 20_000  # nor is a depth below one that took more


@dataclass(frozen=True)
class Point:
    """What is known of networks that have at most `depth` hidden layers.

    Attributes
    ----------
    network
        The smallest that was built, with its certificate; None if there is none.
    trained
        The sampled error of a trained network of the same shape, if one was trained.
    """

    depth: int
    units_at_least: int
    network: Network | None
    trained: training.Trained | None = None

    @property
    def units(self) -> int | None:
        return None if self.network is None else self.network.units


@dataclass(frozen=True)
class Frontier:
    """Points in order of depth, and the count of pieces behind their lower bounds."""

    formulas: tuple[str, ...]
    domain: Box
    bound: LowerBound
    points: tuple[Point, ...]
    where: tuple[str, ...] = ()


def frontier(
    formula: object,
    domain: Mapping[Any, Any],
    tol: float,
    *,
    where: object = (),
    dtype: DTypeLike = "float64",
    norm: Norm = "sup",
    max_depth: int | None = None,
    train: bool = False,
    seed: int = 0,
    executor: Workers = None,
    progress: Callable[[str], None] = silent,
) -> Frontier:
    """Compile at each depth until more stops helping, and prove how few units could do.

    Every depth up to 12 is listed, and fewer after that. Units never rise with depth.

    Parameters
    ----------
    formula, domain, tol, where, dtype
        As for `compile`, which raises the same errors; but `tol` is one number.
    norm
        That of the lower bounds, as for `lower_bound`. The networks meet `tol` in every norm.
    max_depth
        The last depth to list.
    train
        Whether to train a PyTorch network of each shape that is built, from `seed`.
    executor
        A `concurrent.futures.Executor` or a Dask client, to train on. Results do not depend on it.
    progress
        Called with a few words before each slow step.
    """
    limit = math.inf if max_depth is None else checked_depth(max_depth)
    pool = checked_executor(executor)
    if train:
        training.check_ready(seed)
    box = make_box(domain)
    texts, conditions = formula_texts(formula, list(box)), condition_texts(where, list(box))
    progress("proving the lower bound")
    bound = lower_bound(texts, box, tol, where=conditions, norm=norm)
    build = partial(compile, texts, box, tol, where=conditions, dtype=dtype)
    progress("compiling at any depth")
    built = [build()]
    depths = _depths(int(min(built[0].depth, limit)))
    is_promising = True
    for depth in reversed(depths):
        # Depth 1 has paths of its own, which can succeed where others did not.
        is_open = is_promising or depth == 1
        if is_open and built[-1].depth > depth and bound.units_at_least(depth) <= _MAX_UNITS:
            progress(f"compiling at depth {depth}")
            with suppress(UnreachableError, UndecidedError):
                built.append(build(depth=depth))
        is_promising = built[-1].depth <= depth and built[-1].units <= _LAST_UNITS

    def smallest(depth: int) -> Network | None:
        fitting = (network for network in built if network.depth <= depth)
        return min(fitting, key=lambda network: (network.units, network.depth), default=None)

    if (best := smallest(depths[-1])) is not None:
        depths = [*(depth for depth in depths if depth < best.depth), max(best.depth, 1)]
    points = [Point(depth, bound.units_at_least(depth), smallest(depth)) for depth in depths]
    if train:
        points = _with_training(
            points, partial(training.train, texts, box, where=conditions, seed=seed), pool, progress
        )
    return Frontier(tuple(texts), box, bound, tuple(points), tuple(conditions))


def _depths(last: int) -> list[int]:
    depths = [1]
    while (depth := depths[-1]) < last:
        depths.append(min(depth + 1 if depth < _EVERY_DEPTH else round(depth * _GROWTH), last))
    return depths


def _with_training(
    points: list[Point],
    train: Callable[[tuple[int, ...]], training.Trained],
    executor: Workers,
    progress: Callable[[str], None],
) -> list[Point]:
    shapes = [_shape(point.network) for point in points]
    affordable = [
        shape for shape in dict.fromkeys(shapes) if shape and training.is_affordable(shape)
    ]
    results: dict[tuple[int, ...], training.Trained] = {}
    progress(f"training {len(affordable)} networks")
    with closing(completed(train, [shape[1:-1] for shape in affordable], executor)) as outcomes:
        for place, trained in outcomes:
            results[affordable[place]] = trained
            progress(f"trained {len(results)} of {len(affordable)} networks")
    return [replace(p, trained=results.get(shape)) for p, shape in zip(points, shapes, strict=True)]


def _shape(network: Network | None) -> tuple[int, ...]:
    return (len(network.inputs), *(len(layer.bias) for layer in network.layers)) if network else ()
