"""A primal-dual interior point method for small semidefinite programs of low-rank terms.

Nothing here is part of a proof: whoever uses the answer must check it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, eigh

from netwright.arrays import Floats, Ints

_MAX_STEPS, _GAP, _INSIDE = 40, 2e-3, 0.93


@dataclass(frozen=True)
class MatrixInequality:
    """The symmetric part of constant + Σᵢ (mixing @ w)ᵢ·forms[left[i]]·forms[right[i]]ᵀ is ⪰ 0.

    `mixing` is a sparse array of shape (terms, variables).
    """

    constant: Floats
    forms: Floats
    left: Ints
    right: Ints
    mixing: Any

    def change(self, w: Floats) -> Floats:
        return _symmetric((self.forms[self.left].T * (self.mixing @ w)) @ self.forms[self.right])

    def adjoint(self, matrix: Floats) -> Floats:
        products = self.forms @ matrix @ self.forms.T
        return np.asarray(self.mixing.T @ products[self.left, self.right])

    def schur(self, first: Floats, second: Floats) -> Floats:
        """tr(Aᵢ·first·Aₖ·second), for the matrices Aᵢ of the variables."""
        a, b = self.left, self.right
        one, other = (self.forms @ each @ self.forms.T for each in (first, second))
        one_a, other_b = one[a], other[b]
        crossed = one_a[:, b] * other_b[:, a]
        terms = one_a[:, a] * other_b[:, b] + one[b][:, b] * other[a][:, a] + crossed + crossed.T
        return np.asarray(self.mixing.T @ (self.mixing.T @ terms).T / 4)


def minimize_linear(cost: Floats, blocks: list[MatrixInequality], rows: Any, w: Floats) -> Floats:
    """Nearly minimise cost·w under `blocks` and rows @ w ≥ 0, from a `w` strictly inside them.

    Every iterate stays inside. The steps are Mehrotra's predictor and corrector along the HKM
    direction, and end when the duality gap is a small share of the cost.
    """
    duals = [np.linalg.inv(block.constant + block.change(w)) for block in blocks]
    prices, size = 1 / (rows @ w), rows.shape[0] + sum(len(dual) for dual in duals)
    for _ in range(_MAX_STEPS):
        slacks, room = [block.constant + block.change(w) for block in blocks], rows @ w
        gap = _gap(duals, slacks, prices, room)
        if gap <= _GAP * abs(cost @ w):
            break
        try:
            w, duals, prices = _step(cost, blocks, rows, w, duals, prices, slacks, gap / size)
        except (LinAlgError, ValueError):  # rounding has caught up with the gap
            break
    return w


def _step(
    cost: Floats,
    blocks: list[MatrixInequality],
    rows: Any,
    w: Floats,
    duals: list[Floats],
    prices: Floats,
    slacks: Sequence[Floats],
    mean_gap: float,
) -> tuple[Floats, list[Floats], Floats]:
    room, inverses = rows @ w, [np.linalg.inv(slack) for slack in slacks]
    normal = (rows.T @ rows.multiply((prices / room)[:, None])).toarray()
    for block, dual, inverse in zip(blocks, duals, inverses, strict=True):
        normal += block.schur(dual, inverse)
    normal[np.diag_indices_from(normal)] *= 1 + 1e-11
    factor = cho_factor(normal, overwrite_a=True)
    aims, aim = [0 * dual for dual in duals], 0 * prices
    for is_corrector in (False, True):
        pull = sum(block.adjoint(each) for block, each in zip(blocks, aims, strict=True))
        move = cho_solve(factor, pull + rows.T @ aim - cost, check_finite=False)
        changes, change = [block.change(move) for block in blocks], rows @ move
        dual_changes = [
            each - dual - _symmetric(dual @ moved @ inverse)
            for each, dual, moved, inverse in zip(aims, duals, changes, inverses, strict=True)
        ]
        price_change = aim - prices - prices * change / room
        length = _longest(slacks, changes, room, change)
        dual_length = _longest(duals, dual_changes, prices, price_change)
        new_duals: list[Floats] = [
            a + dual_length * b for a, b in zip(duals, dual_changes, strict=True)
        ]
        new_prices = prices + dual_length * price_change
        if not is_corrector:
            ahead = [a + length * b for a, b in zip(slacks, changes, strict=True)]
            left = _gap(new_duals, ahead, new_prices, room + length * change)
            target = mean_gap * (left / _gap(duals, slacks, prices, room)) ** 2
            aims = [
                target * inverse - _symmetric(a @ b @ inverse)
                for a, b, inverse in zip(dual_changes, changes, inverses, strict=True)
            ]
            aim = (target - price_change * change) / room
    return w + length * move, new_duals, new_prices


def _gap(duals: Sequence[Floats], slacks: Sequence[Floats], prices: Floats, room: Floats) -> float:
    return float(prices @ room + sum(np.vdot(a, b) for a, b in zip(duals, slacks, strict=True)))


def _longest(
    matrices: Sequence[Floats], changes: Sequence[Floats], vector: Floats, change: Floats
) -> float:
    """A step of at most 1 that keeps the matrices and the vector positive."""
    lowest = [
        eigh(b, a, eigvals_only=True, subset_by_index=(0, 0))[0]
        for a, b in zip(matrices, changes, strict=True)
    ]
    return float(_INSIDE / max(-min(*lowest, (change / vector).min()), _INSIDE))


def _symmetric(matrix: Floats) -> Floats:
    return (matrix + matrix.T) / 2
