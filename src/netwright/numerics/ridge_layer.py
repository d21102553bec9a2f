"""Fit one hidden layer of cosines or ReLUs to samples of a function of a few variables.

Units are added greedily from a pool of candidates, and then all are moved together. Nothing here is
part of a proof.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from netwright.arrays import Floats
from netwright.numerics.least_squares import forward_selection

_MOVED = 600  # the most parameters of the hidden layer that one step changes


class RidgeLayer:
    """Levenberg–Marquardt on every parameter, with weights that lean towards the largest errors.

    A penalty keeps the amplitudes small, since cancellation makes a proof dear.

    `function` maps points (n, variables) to values (n, outputs), and `limit` is the error aimed at.
    Candidates are drawn near the rows of `directions`. The units are cosines if `is_cosine`.
    """

    def __init__(
        self,
        function: Callable[[Floats], Floats],
        directions: Floats,
        limit: float,
        points: Floats,
        random: np.random.Generator,
        *,
        is_cosine: bool,
    ) -> None:
        self.function, self.directions = function, directions
        self.is_cosine, self.random = is_cosine, random
        seen = function(points)
        self.mean = seen.mean(axis=0)
        self.scale = max(float(abs(seen - self.mean).max()), limit)
        self.penalty = 0.02 * (limit / self.scale) ** 2
        self.dtype = np.float32 if limit > 1e-3 * self.scale else np.float64  # for speed
        self.points, self.values = np.empty((0, points.shape[1] + 1)), seen[:0]
        self.add(points)
        self.inner = np.empty((0, points.shape[1] + 1))  # rates and phase
        self.outer: Floats = np.zeros((1, seen.shape[1]))  # offsets, then amplitudes

    def add(self, points: Floats) -> None:
        """Take these as samples too."""
        seen = (self.function(points) - self.mean) / self.scale
        self.points = np.vstack([self.points, np.column_stack([points, np.ones(len(points))])])
        self.values = np.vstack([self.values, seen])

    def parameters(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The weight and the bias of the hidden layer, and those of the output layer."""
        outer = self.outer * self.scale
        return self.inner[:, :-1], self.inner[:, -1], outer[1:].T, outer[0] + self.mean

    def _features(self, inner: Floats) -> Floats:
        """A column of ones, then the units."""
        rows = np.vstack([np.eye(inner.shape[1])[-1] * (not self.is_cosine), inner])
        if not self.is_cosine:
            return np.asarray(np.maximum(self.points @ rows.T, 0))
        z = self.points.astype(self.dtype) @ rows.T.astype(self.dtype)
        return np.asarray(np.cos(z, out=z), np.float64)

    def _gram(self, features: Floats, total_weight: float = 1.0) -> Floats:
        penalty = (self.penalty + 1e-13) * total_weight
        return np.asarray(features.T @ features + penalty * np.eye(features.shape[1]))

    def _candidates(self, count: int) -> Floats:
        """Rates: sums of a few of the `directions`, neighbours of those in use, and any at all."""
        random, rows, (units, width) = self.random, self.directions, self.inner.shape
        factors = random.laplace(size=(count, 3)) * random.uniform(0.3, 1, (count, 1))
        factors *= np.arange(3) < random.integers(1, 4, (count, 1))
        rates = np.einsum("nk,nkp->np", factors, rows[random.integers(len(rows), size=(count, 3))])
        loose, fifth = random.normal(size=(count, width - 1)), count // 5
        fastest = (2 + 3 * units ** (1 / (width - 1))) / np.linalg.norm(loose[:fifth], axis=1)
        rates[:fifth] = loose[:fifth] * (random.uniform(0.1, 1, fifth) * fastest)[:, None]
        if units:
            near = slice(fifth, 3 * fifth)
            rates[near] = (
                self.inner[random.integers(units, size=2 * fifth), :-1] + 1.5 * loose[near]
            )
        return np.asarray(rates)

    def _pool(self, count: int, left: Floats) -> Floats:
        """Units that might match `left`. Cosines are the best of many, each at its best phase."""
        rates = self._candidates(count * (4 if self.is_cosine else 1))
        if not self.is_cosine:
            rates /= np.linalg.norm(rates, axis=1, keepdims=True) + 1e-300
            return np.column_stack([rates, self.random.uniform(-1, 1, count)])
        some = self.random.permutation(len(left))[:8000]
        z = self.points[some, :-1].astype(np.float32) @ rates.T.astype(np.float32)
        rest = left[some].astype(np.float32)
        matches = np.cos(z).T @ rest - 1j * (np.sin(z).T @ rest)
        best = matches[np.arange(len(rates)), abs(matches).argmax(axis=1)]
        return np.column_stack([rates, np.angle(best)])[np.argsort(-abs(best))[:count]]

    def grow(self, units: int) -> None:
        """Add the candidates that most reduce the squared error, one after another."""
        features, count = self._features(self.inner), units - len(self.inner)
        samples = len(features)
        inverse = np.linalg.inv(self._gram(features, samples))
        left = self.values - features @ (inverse @ (features.T @ self.values))
        pool = self._pool(60 + 4 * count, left)
        shapes = self._features(pool)[:, 1:]
        shared, matches = features.T @ shapes, shapes.T @ left
        overlaps = shapes.T @ shapes - shared.T @ inverse @ shared
        ridge = min(5000 * self.penalty + 1e-9, 1e-2 if self.is_cosine else 1e-4)
        overlaps += ridge * samples * np.eye(len(pool))
        self.inner = np.vstack(
            [self.inner, pool[forward_selection(overlaps, matches, count, 1e-9)]]
        )
        self.outer = np.vstack([self.outer, np.zeros((count, self.outer.shape[1]))])

    def _solve(self, inner: Floats, weights: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The loss with the best output layer, that layer, the features and the residuals."""
        features = self._features(inner)
        features *= weights
        outer = np.linalg.solve(self._gram(features), features.T @ (self.values * weights))
        left = self.values * weights - features @ outer
        return float((left**2).sum() + self.penalty * (outer**2).sum()), outer, features, left

    def improve(self) -> None:
        weights = np.full((len(self.points), 1), len(self.points) ** -0.5)
        points = self.points.astype(self.dtype)
        damping, (units, width) = 1e-3, self.inner.shape
        loss, self.outer, features, left = self._solve(self.inner, weights)
        moved = min(units, _MOVED // width)
        for step in range(24 if units <= 30 else 8 if units == moved else 5):
            if step:
                errors = abs(left / weights).max(axis=1, keepdims=True)
                weights = np.sqrt(weights * np.hypot(errors, 2 * errors.mean() + 1e-100))
                weights /= np.linalg.norm(weights)
                loss, self.outer, features, left = self._solve(self.inner, weights)
            some = self.random.permutation(units)[:moved]
            z = self.points @ self.inner[some].T
            slopes = (-np.sin(z.astype(self.dtype)) if self.is_cosine else z > 0) * weights
            moves = slopes.astype(self.dtype)[:, :, None] * points[:, None, :]
            moves = moves.reshape(len(z), -1)
            outer = np.repeat(self.outer[1 + some], width, axis=0)
            shapes = features.astype(self.dtype)
            gradient = ((moves.T @ left.astype(self.dtype)) * outer).sum(axis=1)
            gram = self._gram(features)
            moves -= shapes @ (np.linalg.inv(gram) @ (shapes.T @ moves)).astype(self.dtype)
            normal = (moves.T @ moves) * (outer @ outer.T)
            for _ in range(5):
                damped = normal + (damping * loss * 10 + 1e-14) * np.eye(len(normal))
                try:
                    change = cho_solve(cho_factor(damped), gradient)
                except (LinAlgError, ValueError):
                    damping *= 10
                    continue
                inner = self.inner.copy()
                inner[some] += change.reshape(moved, width)
                if (tried := self._solve(inner, weights))[0] < loss:
                    self.inner, (loss, self.outer, features, left) = inner, tried
                    damping /= 3
                    break
                damping *= 5
