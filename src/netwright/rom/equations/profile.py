"""Initial data cut at their breaks into smooth pieces.

A break is a jump or a kink, and its place is a function of the parameters.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.errors import InputError, NetwrightError, UnreachableError
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, add, constant, substitute, walk
from netwright.numerics.tensor_train import TensorTrain, approximate
from netwright.rom.equations.setting import Field, X

_MOST_NODES = 200_000
_FIRST_LEVEL = 12  # every piece is looked at on this many halvings, so that no narrow hump hides

_SCAN = 8192
_STAGES = 16
MOST_BREAKS = 64


@dataclass(frozen=True)
class Profile:
    """On `span`, piece j lies between breaks j - 1 and j, and has the steps' values `bits[j]`."""

    field: Field
    span: tuple[float, float]
    breaks: tuple[TensorTrain, ...]  # of the parameters
    bits: Floats  # (pieces, steps)

    @staticmethod
    def of(field: Field, span: tuple[float, float], tol: float) -> "Profile":
        """`span` holds the feet of the characteristics, as far as samples show them."""
        if "t" in field.variables:
            raise InputError(f"{field.role} depends on t; give the data at t = 0")
        if any("x" not in argument.variables for _, argument in field.steps):
            raise InputError(
                f"{field.role} has a step without x; build a model for each side of it"
            )
        field.check(span)
        span = _widened(field, span, 0.02 * (span[1] - span[0]))
        jumps = [argument for _, argument in field.steps]
        found = find_breaks(field, jumps + kink_switches(field), span)
        if found is None and (found := find_breaks(field, jumps, span)) is None:
            raise UnreachableError(
                f"the jumps of {field.role} vanish or cross each other as the parameters vary; "
                "split their ranges there"
            )
        params, length = field.setting.probes(200), span[1] - span[0]
        places = np.array([each(params) for each in found]).reshape(-1, len(params))
        span = (
            min(span[0], places.min(initial=np.inf) - 1e-3 * length),
            max(span[1], places.max(initial=-np.inf) + 1e-3 * length),
        )
        ends = np.vstack([np.full(len(params), span[0]), places, np.full(len(params), span[1])])
        middles, widest = (ends[1:] + ends[:-1]) / 2, np.diff(ends, axis=0).argmax(1)
        inside = middles[np.arange(len(middles)), widest], params[widest]
        bits = np.array([field(*inside, argument) > 0 for argument in jumps], float)
        heights = np.ptp(field(middles, params)) + np.abs(field(places, params)).max(initial=0)
        accuracy = min(1e-3 * tol**2 / (heights**2 + 1e-300), 1e-9 * length)
        accuracy = max(accuracy, 2e-14 * max(map(abs, span)))
        breaks = tuple(approximate(each, field.setting.ranges, accuracy) for each in found)
        return Profile(field, span, breaks, bits.reshape(len(jumps), len(middles)).T)

    @cached_property
    def pieces(self) -> tuple[Expr, ...]:
        names = [bit for bit, _ in self.field.steps]
        return tuple(
            substitute(self.field.formula.root, dict(zip(names, map(constant, row), strict=True)))
            for row in self.bits.tolist()
        )

    @cached_property
    def is_flat(self) -> Bools:
        """For each piece, whether it is the same at every x."""
        x, params = np.linspace(*self.span, 2**_FIRST_LEVEL), self.field.setting.probes(8)[:, None]
        return np.array([
            "x" not in piece.variables or not np.ptp(self.field(x, params, piece), axis=1).any()
            for piece in self.pieces
        ])  # fmt: skip

    @cached_property
    def reduced_pieces(self) -> tuple[Expr, ...]:
        """The pieces, with x gone from those that are flat, such as 0·exp(x)."""
        middle = {X: constant(sum(self.span) / 2)}
        pieces = zip(self.pieces, self.is_flat, strict=True)
        return tuple(substitute(piece, middle) if is_flat else piece for piece, is_flat in pieces)

    def places(self, params: Floats) -> Floats:
        """(n, breaks)."""
        return np.array([each(params) for each in self.breaks]).reshape(-1, len(params)).T

    def __call__(self, feet: Floats, passed: list[Bools], params: Floats) -> Floats:
        """(n, m): the data at `feet`, in the piece after the last break that is `passed` there."""
        first, *later = self.reduced_pieces
        values = {piece: self.field(feet, params[:, None], piece) for piece in {first, *later}}
        result = values[first]
        for piece, is_past in zip(later, passed, strict=True):
            result = np.where(is_past, values[piece], result)
        return result

    def is_past(self, x: Floats, places: Floats, j: int) -> Bools:
        return np.asarray(x > places + self.slack(j))

    def lean(self, j: int) -> float:
        """Which way break j is moved, by its uncertainty, so that step(0) = 0 holds on it."""
        return 1.0 if self.bits[j + 1].sum() >= self.bits[j].sum() else -1.0

    def slack(self, j: int) -> float:
        return 1e-13 * max(map(abs, self.span)) * self.lean(j)

    def levels(self, params: Floats) -> Floats:
        """(n, pieces): the values of pieces that are all flat."""
        if self._constants is not None:
            return self._constants[None].repeat(len(params), 0)
        return np.column_stack([self.field(np.zeros(1), params, p) for p in self.reduced_pieces])

    @cached_property
    def _constants(self) -> Floats | None:
        if any(piece.variables for piece in self.reduced_pieces):
            return None
        return np.array([sample(piece, {}) for piece in self.reduced_pieces])

    def jumps(self, params: Floats) -> tuple[Floats, Floats]:
        """(n, breaks) each: how much the data, and how much their slope, rise across a break."""
        step, places = 1e-6 * (self.span[1] - self.span[0]), self.places(params)
        rises, bends = np.zeros(places.shape), np.zeros(places.shape)
        for j, place in enumerate(places.T):
            left, right = (
                self.field(
                    np.add.outer([0, side * step], place), params, self.pieces[j + (side > 0)]
                )
                for side in (-1, 1)
            )
            rises[:, j] = right[0] - left[0]
            bends[:, j] = (right[1] - right[0] + left[1] - left[0]) / step
        return rises, bends

    def shares(self, accuracy: float) -> list[Floats]:
        """For each piece, nodes from 0 to 1 on which a polyline is within `accuracy` of it."""
        params = self.field.setting.probes(24)
        result: list[Floats] = []
        for j in range(len(self.pieces)):
            shares = np.linspace(0, 1, 2**_FIRST_LEVEL + 1)
            values = self.on_piece(j, shares, params)[1]
            if not np.isfinite(values).all():
                raise InputError(f"{self.field.role} is not finite where the characteristics start")
            shares = shares[_thinned(values, accuracy)]
            for _ in range(30):
                middles = (shares[1:] + shares[:-1]) / 2
                ends, inner = (self.on_piece(j, at, params)[1] for at in (shares, middles))
                is_off = np.abs(inner - (ends[:, 1:] + ends[:, :-1]) / 2).max(0) > accuracy
                if not is_off.any() or len(shares) > _MOST_NODES:
                    break
                shares = np.union1d(shares, middles[is_off])
            result.append(shares)
        return result

    def on_piece(self, j: int, shares: Floats, params: Floats) -> tuple[Floats, Floats]:
        """Places and values (n, len(shares)) along piece j."""
        low, high = (
            self.breaks[k](params)[:, None] if 0 <= k < len(self.breaks) else self.span[k >= 0]
            for k in (j - 1, j)
        )
        places = np.broadcast_to(low * (1 - shares) + high * shares, (len(params), len(shares)))
        moves = any(
            0 <= k < len(self.breaks) and self.breaks[k].size > params.shape[1] for k in (j - 1, j)
        )
        return places, self.field(places if moves else places[:1], params[:, None], self.pieces[j])

    def outline(self, shares: list[Floats], params: Floats) -> tuple[Floats, Floats]:
        """The graph of the data as a polyline (n, nodes), upright at a jump."""
        places, values = zip(
            *(self.on_piece(j, s, params) for j, s in enumerate(shares)), strict=True
        )
        return np.hstack(places), np.hstack(values)

    def integrated(self, shares: list[Floats], params: Floats) -> tuple[Floats, Floats, Floats]:
        """The outline, and the integral of the data up to each node by Simpson's rule."""
        places, values = self.outline(shares, params)
        middles = [np.append((s[1:] + s[:-1]) / 2, 1) for s in shares]
        inner = self.outline(middles, params)[1][:, :-1]
        areas = np.diff(places) * (values[:, 1:] + 4 * inner + values[:, :-1]) / 6
        return places, values, np.pad(np.cumsum(areas, 1), ((0, 0), (1, 0)))


def _widened(field: Field, span: tuple[float, float], margin: float) -> tuple[float, float]:
    """With a margin on each side where the formula is defined there."""
    for side in (0, 1):
        wider = (span[0] - margin * (1 - side), span[1] + margin * side)
        try:
            field.check(wider)
        except NetwrightError:
            continue
        span = wider
    return span


def _thinned(values: Floats, accuracy: float) -> Bools:
    """Of 2^k + 1 even samples (n, m), those that halving must keep for a polyline."""
    count = values.shape[1] - 1
    kept, is_open, width = np.zeros(count + 1, bool), np.ones(1, bool), count
    kept[[0, -1]] = True
    while width > 1:
        ends, along = values[:, ::width, None], np.arange(width) / width
        chords = ends[:, :-1] * (1 - along) + ends[:, 1:] * along
        is_open &= np.abs(values[:, :-1].reshape(chords.shape) - chords).max((0, 2)) > accuracy
        kept[width // 2 :: width] = is_open
        is_open, width = np.repeat(is_open, 2), width // 2
    return kept


@dataclass(frozen=True)
class Break:
    """A place where `switch` changes sign, known at the parameters `home`."""

    field: Field
    switch: Expr
    place: float
    home: Floats
    scale: float

    def __call__(self, params: Floats) -> Floats:
        """Follow it by Newton's method along the straight way from `home`; NaN where it is lost."""
        x, step = np.full(len(params), self.place), 1e-6 * self.scale
        if self.switch.variables <= {"x"}:
            return x
        with np.errstate(all="ignore"):
            for share in np.minimum(np.arange(1, 2 * _STAGES + 8) / (2 * _STAGES), 1):
                at = params if share == 1 else self.home + share * (params - self.home)
                left, value, right = self.field(np.add.outer([-step, 0, step], x), at, self.switch)
                move = np.where(value == 0, 0, value * 2 * step / (right - left))
                x = x - move
        return np.where(np.abs(move) <= 1e-9 * self.scale, x, np.nan)


def kinks_in(root: Expr) -> list[Expr]:
    """The nodes that depend on x and are the maximum of several branches, as abs and max are."""
    return [node for node in walk([root]) if node.operator.branches and "x" in node.variables]


def kink_switches(field: Field) -> list[Expr]:
    """What changes sign at each kink."""
    return [
        add([(first, 1), (second, -1)])
        for node in kinks_in(field.formula.root)
        for first, second in combinations(node.branches, 2)
    ]


def find_breaks(
    field: Field, switches: list[Expr], span: tuple[float, float]
) -> list[Break] | None:
    """All that enter `span`, from left to right; None if parameters make some vanish or cross."""
    params, scale = field.setting.probes(96), span[1] - span[0]
    grid = np.linspace(span[0] - 1e-9 * scale, span[1] + 1e-9 * scale, _SCAN)
    found: list[tuple[Floats, Break]] = []
    for switch in switches:
        for home in params[: 1 if switch.variables <= {"x"} else 40]:
            for place in _sign_changes(field, switch, grid, home):
                row = int((params == home).all(1).argmax())
                if any(b.switch is switch and abs(p[row] - place) < 1e-9 * scale for p, b in found):
                    continue
                new = Break(field, switch, float(place), home, scale)
                found.append((new(params), new))
                if len(found) > 4 * MOST_BREAKS:
                    raise InputError(f"{field.role} has more than {MOST_BREAKS} jumps and kinks")
    if not all(np.isfinite(places).all() for places, _ in found):
        return None
    breaks, last = [], np.full(len(params), -np.inf)
    for places, each in sorted(found, key=lambda pair: float(pair[0].mean())):
        if (places < last - 1e-12 * scale).any():
            return None
        if (places > last + 1e-12 * scale).any():
            breaks.append(each)
        last = places
    if len(breaks) > MOST_BREAKS:
        raise InputError(f"{field.role} has more than {MOST_BREAKS} jumps and kinks")
    return breaks


def _sign_changes(field: Field, switch: Expr, grid: Floats, params: Floats) -> Floats:
    """By bisection from `grid`, with the bottom of each dip added so that close pairs show."""
    values = np.abs(field(grid, params, switch))
    dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    fine = grid[dips[: 4 * MOST_BREAKS], None] + (grid[1] - grid[0]) * np.linspace(-1, 1, 1001)
    grid = np.union1d(grid, fine)
    signs = field(grid, params, switch) > 0
    cells = np.flatnonzero(signs[1:] != signs[:-1])
    low, high = grid[cells], grid[cells + 1]
    for _ in range(60 if len(cells) else 0):
        middle = (low + high) / 2
        is_left = (field(middle, params, switch) > 0) == signs[cells]
        low, high = np.where(is_left, middle, low), np.where(is_left, high, middle)
    return np.where(signs[cells], high, low)
