"""Read a large set once through, with the checks that a small one gets when it is gathered."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.checks import described, is_faulty, not_finite, repeated
from netwright.rom.snapshots.memory import memory_limit
from netwright.rom.snapshots.snapshots import Snapshots
from netwright.rom.snapshots.stored import Piece, Stored
from netwright.rom.snapshots.values import check_real

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def scan(data: Snapshots) -> Iterator[Piece]:
    """Every piece of the stored values, by stored rows; an `InputError` at the first fault."""
    u: Stored = data.u
    numbers = np.zeros(u.stored_rows, int)  # of the snapshot that each stored row is, or repeats
    numbers[u.rows] = np.arange(len(u.rows))
    repeats, originals = u.repeats or (u.rows[:0], u.rows[:0])
    numbers[repeats] = numbers[originals]
    is_compared = np.isin(np.arange(u.stored_rows), [repeats, originals])
    digests, size, imaginary = np.zeros(u.stored_rows, np.uint64), *np.zeros((2, u.shape[1]))

    for piece in u.pieces(np.arange(u.stored_rows)):
        low, high = piece.values.min(), piece.values.max()
        if is_faulty(low, high):
            i, j = np.argwhere(is_faulty(piece.values, piece.values))[0]
            snapshot = described(data, numbers[piece.rows[i]], piece.rows[i])
            point = np.unravel_index(piece.cells[j], u.grid)
            raise not_finite(data, snapshot, piece.field, point, piece.values[i, j], 0)
        size[piece.field] = max(size[piece.field], high, -low)
        imaginary[piece.field] = max(imaginary[piece.field], piece.imaginary)
        if (rows := is_compared[piece.rows]).any():
            places = (piece.cells * u.shape[1] + piece.field).astype(np.uint64)
            mixed = (piece.values[rows] + 0.0).view(np.uint64) ^ places * _MIXER
            mixed = (mixed ^ mixed >> 32) * _MIXER
            digests[piece.rows[rows]] += (mixed ^ mixed >> 32).sum(1)
        yield piece

    for field in range(u.shape[1]):
        check_real(
            data.field_names[field] if data.field_names else "u", size[field], imaginary[field]
        )
    for k in np.flatnonzero(digests[repeats] != digests[originals])[:1]:
        raise repeated(originals[k], described(data, numbers[repeats[k]], repeats[k]))


def loaded(data: Snapshots, copies: int) -> Snapshots:
    """With the values in memory, if that many `copies` of them fit."""
    if not isinstance(u := data.u, Stored):
        return data
    if (needed := 8.0 * copies * np.prod(u.shape, dtype=float)) > (memory := memory_limit()):
        raise InputError(
            f"Snapshots of shape {u.shape} need {needed / 2**30:,.1f} GiB for this, and there are "
            f"{memory / 2**30:,.1f} GiB. Give fewer snapshots or a coarser grid."
        )
    values = np.empty((u.stored_rows, u.shape[1], int(np.prod(u.grid))))
    for piece in scan(data):
        values[:, piece.field][np.ix_(piece.rows, piece.cells)] = piece.values
    return replace(data, u=(values[u.rows] if u.repeats else values).reshape(u.shape))
