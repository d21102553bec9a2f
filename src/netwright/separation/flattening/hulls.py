"""A convex set around all that a chart's coordinates reach, which is far less than their cube."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift
from netwright.separation.flattening.regions import Chart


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
        edge = round_up(1 + sizes @ half + drift(len(half)) * sizes.sum(axis=1))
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
        gram = abs(scaled @ scaled.T) + drift(len(region.radii)) * (abs(scaled) @ abs(scaled).T)
        return Hull(np.eye(rank), round_up(float(np.sqrt(gram.sum(axis=1).max()))) + 1e-9)
    normals = random.normal(size=(min(8 * (rank - 1) ** 2, 128), rank))
    normals /= np.linalg.norm(scaled, axis=1).clip(1e-6)
    normals = np.vstack([normals, chart.layers[0].weight[:32]])
    normals /= region.reach_of_product(normals, chart.rows)[:, None] * (1 + 2.0**-20)
    normals = normals[abs(normals).sum(axis=1) > 1.001]  # the others cut nothing off the cube
    valid = region.reach_of_product(normals, chart.rows) <= 1
    return Hull(np.vstack([np.eye(rank), normals[valid]]))
