"""The components of a one-hidden-layer network, exactly, by the Funk–Hecke formula.

A unit along w adds a_k·√N_k·P_k(w·x) to f_k, so ‖f_k‖² = Σ a_ik·a_jk·P_k(w_i·w_j).
"""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from netwright.arrays import Floats
from netwright.harmonics.counting import log_dimension
from netwright.harmonics.eigenvalues import hinge_coefficients, hinge_remainder, ridge_coefficients
from netwright.harmonics.polynomials import envelope, normalised, orthonormal
from netwright.harmonics.targets import Energies
from netwright.network.activations import Step
from netwright.network.layer import activate
from netwright.network.network import Layer, Network
from netwright.rigor.roundoff import EPSILON

_BLOCK = 32_768  # pairs, so that the recurrence stays in cache
_SPARE_WORK = 2e7  # spent on degrees past those asked for, which settle the total
_STEPS = 1_024  # of the table of bounds on P_k


def is_ridge_sum(network: Network | None) -> bool:
    return bool(network and network.depth <= 1 and network.layers[-1].activation == "identity")


class RidgeSum:
    """`coefficients[k, i]` is a_ik for the unit along `directions[i]`."""

    def __init__(self, network: Network, d: int, max_degree: int) -> None:
        hidden, last = network.layers[0], network.layers[-1]
        outer, constant = (last.weight[0], last.bias[0]) if network.depth else (np.ones(1), 0.0)
        self.d, self.max_degree = d, max_degree
        count = max(len(outer), 1)
        spare = [n for n in (512, 256, 128, 64, 32) if count * n * (count + 500) < _SPARE_WORK]
        top = max(max_degree, *spare[:1], 16)
        norms = np.linalg.norm(hidden.weight, axis=1)
        self.directions = hidden.weight / np.where(norms > 0, norms, 1)[:, None]
        self.cost = 2 * count * (max_degree + 1) + hidden.weight.size / 10
        coefficients, beyond = _expand(hidden, norms, d, top)
        self.coefficients = coefficients * outer
        self.mean = float(self.coefficients[0].sum() + constant)
        values, self._peaks, most = self._pairs(abs(outer) * np.sqrt(beyond))
        values[0] = self.mean**2
        # What rounding may leave of units that cancel, and of a quadrature that should give 0.
        k = np.arange(top + 1)
        squares = (self.coefficients**2).sum(axis=1)
        self.noise = 16 * EPSILON * (1 + k * (k + d) / d) * squares
        self.noise[0] = (16 * EPSILON * (abs(self.coefficients[0]).sum() + abs(constant))) ** 2
        self.noise += (64 * EPSILON) ** 2 * float(squares[0] + squares[1:].sum())
        values[values <= self.noise] = 0
        # Units that cancel in some degrees need not in later ones, so each must fade by itself.
        is_complete = bool((np.maximum(values, squares) <= self.noise)[-4:].all())
        # Past the last degree, the units are taken to add up as they did just before it.
        overlap = values[-8:].sum() / (squares[-8:].sum() or 1)
        most = 0.0 if is_complete else most
        total = float(values.sum() + min(overlap * (beyond @ outer**2), most))
        self.energies = Energies(values, np.zeros(top + 1), total, is_complete, most)
        self.weight = _total_weight(hidden, norms * outer, self.mean, self.coefficients[0], d)

    def _pairs(self, tails: Floats) -> tuple[Floats, Floats, float]:
        """‖f_k‖², the largest |f_k|/√N_k along the units' own directions, and a bound on the
        energy of later degrees, in which the units have the norms `tails`."""
        count = len(self.directions)
        sums = np.zeros_like(self.coefficients)
        rows, most = max(_BLOCK // max(count, 1), 1), 0.0
        bounds = envelope(self.d, len(sums), np.linspace(0, 1, _STEPS + 1))
        for start in range(0, count, 512):  # a large product, cut into small recurrences
            gram = np.clip(self.directions[start : start + 512] @ self.directions[start:].T, -1, 1)
            np.fill_diagonal(gram, 1.0)
            for row in range(0, len(gram), rows):
                block = np.ascontiguousarray(gram[row : row + rows, row:])
                first, end = start + row, start + row + len(block)
                shared = tails[first:end] @ bounds[np.ceil(abs(block) * _STEPS).astype(np.intp)]
                most += float(shared @ tails[first:] + shared[len(block) :] @ tails[end:])
                values = normalised(self.d, block)
                for total, a, p in zip(sums, self.coefficients, values, strict=False):
                    total[first:end] += p @ a[first:]
                    total[end:] += a[first:end] @ p[:, len(block) :]
        return (sums * self.coefficients).sum(axis=1), abs(sums).max(axis=1, initial=0), most

    def __call__(self, points: Floats) -> Floats:
        values = np.empty((self.max_degree + 1, len(points)))
        cosines = points @ self.directions.T
        rows = max(_BLOCK // max(len(self.directions), 1), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(points), rows):
                basis = orthonormal(self.d, cosines[start : start + rows])
                for k, p in enumerate(islice(basis, len(values))):
                    values[k, start : start + rows] = p @ self.coefficients[k]
        values[0] = self.mean
        values[self.energies.values[: len(values)] == 0] = 0
        return values

    def log_peaks(self) -> Floats:
        """Logarithms of values that each |f_k| is known to reach."""
        k = np.arange(self.max_degree + 1)
        with np.errstate(divide="ignore"):
            peaks = np.log(np.append(abs(self.mean), self._peaks[k[1:]]))
        return np.asarray(peaks + log_dimension(self.d, k) / 2)


def _expand(layer: Layer, norms: Floats, d: int, top: int) -> tuple[Floats, Floats]:
    """Each unit's coefficients (top + 1, units), and its energy past them."""
    coefficients, beyond = np.zeros((top + 1, len(norms))), np.zeros(len(norms))
    slopes, bias = layer.slopes, layer.bias
    is_flat = norms <= EPSILON * abs(bias) / 4
    coefficients[0, is_flat] = activate(layer, bias)[is_flat]
    is_bent, is_step = ~np.isnan(slopes) & ~is_flat, layer.of_kind(Step) & ~is_flat
    for power, chosen in ((1, is_bent), (0, is_step)):
        offsets = -bias[chosen] / norms[chosen]
        hinge = hinge_coefficients(d, top, offsets, power)
        left = hinge_remainder(d, top, offsets, power)
        scale = ((1 - slopes) * norms)[chosen] if power else 1.0
        coefficients[:, chosen], beyond[chosen] = hinge * scale, left * scale**2
    coefficients[0, is_bent] += (slopes * bias)[is_bent]
    coefficients[1, is_bent] += (slopes * norms)[is_bent] / np.sqrt(d)
    smooth = np.flatnonzero(~(is_flat | is_bent | is_step))
    for start in range(0, len(smooth), 128):
        units, names = smooth[start : start + 128], layer.activation
        part = replace(
            layer,
            weight=norms[units, None],
            bias=bias[units],
            activation=names if isinstance(names, str) else tuple(names[i] for i in units),
        )
        found, energy = ridge_coefficients(partial(_units, part), d, top)
        coefficients[:, units] = found
        beyond[units] = np.maximum(energy - (found**2).sum(axis=0), 0)
    return coefficients, beyond


def _units(layer: Layer, t: Floats) -> Floats:
    return activate(layer, np.outer(t, layer.weight) + layer.bias)


def _total_weight(layer: Layer, weights: Floats, mean: float, means: Floats, d: int) -> float:
    """The weight on units |w·x| that the network itself spends on its even part; inf if it has
    other units. A constant c costs |c|/E|x₁|."""
    if layer.bias.any() or np.isnan(layer.slopes).any():
        return np.inf
    constant = abs(mean - means.sum()) / (2 * hinge_coefficients(d, 0, np.zeros(1))[0, 0])
    return float(abs(weights * (1 - layer.slopes)).sum() / 2 + constant)
