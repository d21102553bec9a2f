"""A reduced model built from its equation, and its form in an archive."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arguments import checked_tolerance
from netwright.arrays import Floats, finite_array
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.network.network import Network
from netwright.network.summary import box_words, html_table, shown
from netwright.numerics.tensor_train import TensorTrain, Unresolved
from netwright.rom.archive import Archive
from netwright.rom.equations.advection import Advection
from netwright.rom.equations.burgers import Burgers
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import ROLES, Field, Setting
from netwright.rom.equations.solution import Solution
from netwright.rom.equations.wave import Wave
from netwright.rom.lowrank.bisection import overlooked, transported
from netwright.rom.lowrank.network import ReducedNetwork
from netwright.rom.queries import OutsideRangeWarning, Parameters, finite

EQUATIONS = ("advection", "conservative", "wave", "burgers")
POINTS = 1024
_BATCH = 2**19  # values computed at once

_SPELLED = {
    "advection": "∂u/∂t + c·∂u/∂x = 0",
    "conservative": "∂u/∂t + ∂(c·u)/∂x = 0",
    "wave": "∂²u/∂t² = c²·∂²u/∂x²",
    "burgers": "∂u/∂t + u·∂u/∂x = 0",
}


class EquationModel:
    """The solution of a transport equation on a box. Get one from `build` or `load`."""

    def __init__(self, equation: str, solution: Solution, tol: float, error: float) -> None:
        self._equation, self._solution, self._tol, self._error = equation, solution, tol, error
        self._setting = solution.profile.field.setting
        self._parameters = Parameters(self.ranges[:, 0], self.ranges[:, 1], self.param_names)

    @property
    def equation(self) -> str:
        return self._equation

    @property
    def domain(self) -> Box:
        """The ranges of x, t and the parameters, in that order."""
        return dict(self._setting.domain)

    @property
    def tol(self) -> float:
        return self._tol

    @property
    def estimated_error(self) -> float:
        """The largest L² error in x that was found at sampled times and parameters."""
        return self._error

    @property
    def numbers(self) -> int:
        """How many numbers it stores, beside the formulas."""
        return sum(np.size(array) for array in packed(self).arrays.values())

    @property
    def x(self) -> Floats:
        """Where it is evaluated unless told otherwise: 1,024 points, ends included."""
        return np.linspace(*self._setting.interval, POINTS)

    @property
    def ranges(self) -> Floats:
        """The range of t and of each parameter: shape (p, 2)."""
        return self._setting.ranges.copy()

    @property
    def param_names(self) -> tuple[str, ...]:
        return self._setting.names

    def __call__(self, params: Any, x: Any = None) -> Floats:
        """Point values (n, len(x)) at `params` (n, p), time first; one row may come alone."""
        rows, is_single = self._parameters.checked(params)
        places = self._x if x is None else finite_array(x, "x")
        flat, order = places.ravel(), None
        if x is not None and flat.size:
            self._warn_if_outside(flat)
            if (flat[1:] < flat[:-1]).any():
                flat, order = np.unique(flat, return_inverse=True)
        with np.errstate(all="ignore"):
            out = finite(self._evaluated(rows, flat))
        out = (out if order is None else out[:, order]).reshape(len(rows), *places.shape)
        return out[0] if is_single else out

    @cached_property
    def network(self) -> ReducedNetwork:
        """The deep reduced network of Venturi's Proposition 2.6, made on first use.

        It adds up to half of `tol` to the model's own error.
        """
        try:
            return transported(self._solution.curves, self._parameters, ("x", "u"), self._tol / 2)
        except Unresolved:
            raise UnreachableError(
                "the map from time 0, which reaches past the range of x, cannot be resolved to "
                "this tolerance; build the model with a larger one, or on a shorter range of t"
            ) from None

    def at(self, t: float, mu: Any = ()) -> Network:
        """The solution at one time and one value of the parameters, as a network in x.

        `mu` is a number, a sequence in the order of the domain, or a mapping from names.
        """
        if hasattr(mu, "keys"):
            params: Any = {**mu, "t": t}
        else:
            row = np.append(finite_array(t, "t"), finite_array(mu, "mu"))
            params = row if len(self.ranges) > 1 or len(row) > 1 else row[0]
        network = self.network.at(params)
        self._check_network(network, params)
        return network

    def _check_network(self, network: Network, params: Any) -> None:
        """The knots were chosen from samples of the parameters, which can overlook a small part."""
        with warnings.catch_warnings(action="ignore", category=OutsideRangeWarning):
            rows = self._parameters.checked(params)[0]
        if ((self.ranges[:, 0] <= rows) & (rows <= self.ranges[:, 1])).all():
            errors = np.sort(abs(network(self.x[:, None])[:, 0] - self._evaluated(rows, self.x)[0]))
            # The worst few are left out: a point beside a jump may be on either side of it.
            if np.sqrt(self._setting.length * np.mean(errors[: -POINTS // 64] ** 2)) > self._tol:
                raise overlooked(rows[0])

    def __repr__(self) -> str:
        return (
            f"<EquationModel: {self.equation} in ({', '.join(self.domain)}), "
            f"estimated error {self.estimated_error:.2g}>"
        )

    def _repr_html_(self) -> str:
        return html_table("Reduced model, built from its equation", equation_facts(self))

    def _evaluated(self, rows: Floats, x: Floats) -> Floats:
        step = max(_BATCH // max(len(x), POINTS), 1)
        if x.size and 0 < len(rows) <= step:
            return self._solution(rows, x)
        out = np.empty((len(rows), len(x)))
        for start in range(0, len(rows) if x.size else 0, step):
            out[start : start + step] = self._solution(rows[start : start + step], x)
        return out

    @cached_property
    def _x(self) -> Floats:
        return self.x

    def _warn_if_outside(self, x: Floats) -> None:
        (low, high), margin = self._setting.interval, 1e-9 * self._setting.length
        if x.min() < low - margin or x.max() > high + margin:
            message = f"x reaches outside {low:g} to {high:g}, where the model's error is unknown"
            warnings.warn(message, OutsideRangeWarning, stacklevel=3)


def equation_formulas(model: EquationModel) -> dict[str, str]:
    """Those of `initial`, `speed` and `velocity` that it was built from."""
    header = packed(model).header
    texts = {name: header[name]["formula"] for name in ("initial", "velocity") if name in header}
    return texts | ({"speed": header["speed"]} if "speed" in header else {})


def equation_facts(model: EquationModel) -> dict[str, str]:
    texts = {name: shown(text, 500) for name, text in equation_formulas(model).items()}
    return {
        "Equation": f"{_SPELLED[model.equation]} ({model.equation})",
        "Speed c": texts.get("speed", ""),
        "u at t = 0": texts["initial"],
        "∂u/∂t at t = 0": texts.get("velocity", ""),
        "Box": box_words(model.domain),
        "Numbers stored": f"{model.numbers:,}",
        "Estimated error": f"{model.estimated_error:.2g} (largest L² in x, on samples), "
        f"for a tolerance of {model.tol:g}",
    }


def packed(model: EquationModel) -> Archive:
    solution = model._solution
    header: dict[str, Any] = {
        "kind": "equation",
        "equation": model.equation,
        "domain": list(model.domain.items()),
        "tol": model.tol,
        "estimated_error": model.estimated_error,
    }
    trains: dict[str, TensorTrain] = {}
    arrays: dict[str, Any] = {}
    profiles = {"initial": solution.profile}
    if isinstance(solution, Advection | Wave):
        header["speed"] = solution.speed.formula.text
    if isinstance(solution, Advection):
        trains = {f"front{j}": front for j, front in enumerate(solution.fronts)}
        trains |= {"feet": solution.feet} if solution.feet else {}
    if isinstance(solution, Wave) and solution.velocity:
        profiles["velocity"] = solution.velocity
    if isinstance(solution, Wave | Burgers):
        arrays = {f"nodes{j}": own for j, own in enumerate(solution.shares)}
    for name, profile in profiles.items():
        bits = profile.bits.astype(int).tolist()
        header[name] = {"formula": profile.field.formula.text, "span": profile.span, "steps": bits}
        trains |= {f"{name}/break{j}": each for j, each in enumerate(profile.breaks)}
    for name, train in trains.items():
        arrays |= {f"{name}/core{k}": core for k, core in enumerate(train.cores)}
    return Archive(header, arrays)


def unpacked(archive: Archive) -> EquationModel:
    header, equation = archive.header, archive.header["equation"]
    if equation not in EQUATIONS:
        raise ValueError("its equation is unknown")
    try:
        setting = Setting.of(make_box(dict(header["domain"])))
        tol = checked_tolerance(header["tol"])
        profile = _profile(archive, "initial", setting)
        velocity = _profile(archive, "velocity", setting) if "velocity" in header else None
        speed = (
            None if equation == "burgers" else Field.parse(ROLES["speed"], header["speed"], setting)
        )
    except InputError as error:
        raise ValueError(str(error)) from None
    solution: Solution
    if speed is None:
        solution = Burgers(profile, _shares(archive, profile))
    elif equation == "wave":
        solution = Wave(
            speed, profile, velocity, _shares(archive, velocity) if velocity else [], tol
        )
    else:
        is_conserved = equation == "conservative"
        fronts = (_train(archive, f"front{j}", setting.ranges) for j in range(len(profile.breaks)))
        has_map = "feet/core0" in archive.arrays or is_conserved or not profile.is_flat.all()
        feet = _train(archive, "feet", setting.box(setting.interval)) if has_map else None
        solution = Advection(speed, profile, is_conserved, tuple(fronts), feet, tol)
    return EquationModel(equation, solution, tol, float(header["estimated_error"]))


def _profile(archive: Archive, name: str, setting: Setting) -> Profile:
    entry = archive.header[name]
    field = Field.parse(ROLES[name], entry["formula"], setting)
    bits = np.array(entry["steps"], float).reshape(len(entry["steps"]), len(field.steps))
    if not len(bits) or not np.isin(bits, (0, 1)).all():
        raise ValueError(f"the pieces of {name} are impossible")
    breaks = (_train(archive, f"{name}/break{j}", setting.ranges) for j in range(len(bits) - 1))
    return Profile(field, make_box({"x": entry["span"]})["x"], tuple(breaks), bits)


def _train(archive: Archive, name: str, box: Floats) -> TensorTrain:
    cores: list[Floats] = []
    for k in range(len(box)):
        ranks = cores[-1].shape[2] if cores else 1, None if k + 1 < len(box) else 1
        cores.append(archive.array(f"{name}/core{k}", ranks[0], None, ranks[1]))
    return TensorTrain(box, tuple(cores))


def _shares(archive: Archive, profile: Profile) -> list[Floats]:
    shares = [archive.array(f"nodes{j}", None) for j in range(len(profile.pieces))]
    if not all(own[0] == 0 and own[-1] == 1 and (np.diff(own) > 0).all() for own in shares):
        raise ValueError("the nodes are out of order")
    return shares
