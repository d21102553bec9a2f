"""Where a network is flattened, and the few coordinates in which it varies there.

A `Chart` gives those coordinates. Its `Hull` is a convex set around all that they reach, which is
far less than their cube.
"""

from dataclasses import dataclass, replace

import numpy as np

from netwright.arguments import positive_number
from netwright.arrays import Bools, Floats
from netwright.network.layer import Layer
from netwright.rigor.roundoff import dot_error, round_up

# Added to lengths, so that none is zero. Its square covers the underflow in a sum of squares.
LEAST_LENGTH = 1e-100


@dataclass(frozen=True)
class Ball:
    """The points x with ‖x‖₂ ≤ `radius`. Errors are sup norms."""

    radius: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", positive_number(self.radius, "the ball's radius"))


@dataclass(frozen=True)
class Gaussian:
    """Independent normal inputs of mean 0 and deviation `sigma`. Errors are L² norms."""

    sigma: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", positive_number(self.sigma, "the Gaussian's sigma"))


@dataclass(frozen=True)
class Region:
    """The points centre + radii·u, with u in the unit cube or, if `is_round`, the unit ball.

    `deviation` is that of the Gaussian which it stands for, if any.
    """

    centre: Floats
    radii: Floats
    is_round: bool
    deviation: float = 0.0

    def reach(self, rows: Floats) -> Floats:
        """Bound |row·(x − centre)| for each of `rows` (n, inputs)."""
        scaled = abs(rows) * self.radii
        sizes = np.sqrt((scaled * scaled).sum(axis=1)) if self.is_round else scaled.sum(axis=1)
        return np.asarray(round_up(sizes) + LEAST_LENGTH)

    def reach_of_product(self, left: Floats, right: Floats, less: Floats | float = 0.0) -> Floats:
        """`reach` of the exact left @ right − less."""
        lost = dot_error(len(right)) * (abs(left) @ abs(right) + np.abs(less))
        return self.reach(abs(left @ right - less) + lost)


@dataclass(frozen=True)
class Chart:
    """Coordinates t = rows·(x − centre), which stay in [−1, 1]ᵖ on `region`.

    `layers` is the network in float64 as a function of t. The sums of its first layer are within
    `stray` of the source's.
    """

    region: Region
    rows: Floats
    layers: tuple[Layer, ...]
    stray: Floats


def unit_chart(layers: tuple[Layer, ...], region: Region) -> Chart:
    """One coordinate for each unit of the first layer: its sum, scaled."""
    weight = layers[0].weight
    scales = region.reach(weight) * (1 + 2.0**-20)
    return _chart(layers, region, weight / scales[:, None], np.diag(scales))


def input_chart(layers: tuple[Layer, ...], region: Region) -> Chart:
    """One coordinate for each input."""
    scales = region.reach(np.eye(len(region.radii))) * (1 + 2.0**-20)
    return _chart(layers, region, np.diag((region.radii > 0) / scales), layers[0].weight * scales)


def rank_chart(layers: tuple[Layer, ...], region: Region) -> Chart:
    """As many coordinates as the first layer has rank, on the inputs that vary."""
    weight = layers[0].weight
    live = (region.radii > 0) & weight.any(axis=0)
    _, sizes, axes = np.linalg.svd(weight * region.radii, full_matrices=False)
    rank = max(int((sizes > sizes[0] * 3e-7).sum()), 1)
    if rank == live.sum():
        axes = (np.flatnonzero(live)[:, None] == np.arange(len(live))).astype(float)
    axes = axes[:rank] * live
    rows = axes / np.where(live, region.radii, 1.0)
    scales = region.reach(rows) * (1 + 2.0**-20)
    return _chart(layers, region, rows / scales[:, None], (weight * region.radii) @ axes.T * scales)


def _chart(layers: tuple[Layer, ...], region: Region, rows: Floats, weight: Floats) -> Chart:
    first = layers[0]
    lost = dot_error(len(region.centre)) * (
        abs(first.weight) @ abs(region.centre) + abs(first.bias)
    )
    stray = round_up(region.reach_of_product(weight, rows, first.weight) + lost)
    moved = replace(first, weight=weight, bias=first.weight @ region.centre + first.bias)
    return Chart(region, rows, (moved, *layers[1:]), stray)


@dataclass(frozen=True)
class Hull:
    """The t with ‖t‖₂ ≤ `radius` and |n·t| ≤ 1 for each of `normals`, the axes among them."""

    normals: Floats
    radius: float = np.inf

    def gauge(self, points: Floats) -> Floats:
        """The factor by which it must grow to reach each point."""
        flat = abs(points @ self.normals.T).max(axis=1)
        return np.asarray(np.maximum(flat, np.linalg.norm(points, axis=1) / self.radius))

    def may_meet(self, centres: Floats, half: Floats) -> Bools:
        """False only for cells of the cube that lie wholly outside."""
        sizes = abs(self.normals)
        edge = round_up(1 + sizes @ half + dot_error(len(half)) * sizes.sum(axis=1))
        nearest = np.linalg.norm(np.maximum(abs(centres) - half, 0), axis=1)
        inside = (abs(centres @ self.normals.T) <= edge).all(axis=1)
        return np.asarray(inside & (nearest <= round_up(self.radius)))

    def widened(self, half: Floats) -> "Hull":
        """Roughly, with every cell of this size that meets it. For sampling only."""
        normals = self.normals / (1 + abs(self.normals) @ half)[:, None]
        return Hull(normals, self.radius + float(np.linalg.norm(half)))

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """A third of them on the boundary, with its corners well represented."""
        rank = self.normals.shape[1]
        rays = random.uniform(-1.3, 1.3, (count, rank))
        rays = rays if self.radius < np.inf else rays.clip(-1, 1)
        depths = np.minimum(random.uniform(0, 1.5, count), 1) ** (1 / min(rank, 3))
        return np.asarray(rays * (depths / self.gauge(rays))[:, None])


def hull_of(chart: Chart, random: np.random.Generator) -> Hull:
    """A ball's image is a ball. A box's is a zonotope, which supporting planes surround."""
    rank, region = len(chart.rows), chart.region
    scaled = chart.rows * region.radii
    if region.is_round:  # by Gershgorin's theorem on the Gram matrix
        gram = abs(scaled @ scaled.T) + dot_error(len(region.radii)) * (abs(scaled) @ abs(scaled).T)
        return Hull(np.eye(rank), round_up(float(np.sqrt(gram.sum(axis=1).max()))) + 1e-9)
    normals = random.normal(size=(min(8 * (rank - 1) ** 2, 128), rank))
    normals /= np.linalg.norm(scaled, axis=1).clip(1e-6)
    normals = np.vstack([normals, chart.layers[0].weight[:32]])
    normals /= region.reach_of_product(normals, chart.rows)[:, None] * (1 + 2.0**-20)
    normals = normals[abs(normals).sum(axis=1) > 1.001]  # the others cut nothing off the cube
    valid = region.reach_of_product(normals, chart.rows) <= 1
    return Hull(np.vstack([np.eye(rank), normals[valid]]))
