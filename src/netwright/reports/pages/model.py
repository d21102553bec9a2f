"""The page of a reduced model: its solutions under sliders, and its error against size."""

import math
from base64 import b64encode
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

from netwright.arrays import Floats
from netwright.network.summary import shown
from netwright.parallel import until_deadline
from netwright.progress import Show
from netwright.reports.figures import FLOOR, HUGE
from netwright.reports.pages.rendering import Chart, chart, new_axes, rendered
from netwright.reports.pages.searches import model_sizes
from netwright.reports.pages.states import States, affordable_solutions, states_of
from netwright.reports.pictures import COLOURS, Picture
from netwright.reports.reduced import draw_errors
from netwright.rom.equations.model import EquationModel, equation_facts, equation_formulas
from netwright.rom.fitting.model import FittedModel, fitted_facts

_PIXELS = 480  # on the longer side of a plane

_TESTS, _SNAPSHOTS, _MODES = 100, 1200, 2 ** np.arange(8)


def model_page(
    model: FittedModel | EquationModel,
    file: str | None,
    seconds: float,
    progress: Show,
) -> str:
    progress("evaluating the model")
    states = states_of(model)
    progress("comparing with POD")
    if isinstance(model, FittedModel):
        kind, facts, sizes = "fitted to snapshots", fitted_facts(model), fitted_sizes(model)
    else:
        kind, facts = "built from its equation", equation_facts(model)
        sizes = equation_sizes(model, seconds)
    colours = colormaps[COLOURS](np.arange(256), bytes=True)
    data = {
        "stops": [[repr(x).removesuffix(".0") for x in own.tolist()] for own in states.stops],
        "joint": states.is_joint,
        "pictures": list(map(_placing, states.pictures)),
        "ranges": states.ranges.tolist(),
        "levels": states.levels,
        "colours": colours.ravel().tolist(),
        "errors": _errors(model, states),
        "packed": b64encode(states.packed).decode(),
    }
    return rendered(
        "model.html",
        script="sliders.js",
        title=file or "Reduced model",
        kind=kind,
        facts=facts,
        sizes=sizes,
        data=data,
        names=states.sliders,
        is_named=model.param_names is not None,
        fields=states.labels,
        pictures=[(picture, _space_ticks(picture)) for picture in states.pictures],
        sampling=_sampling(model, states.pictures) if isinstance(model, FittedModel) else [],
        field_ticks=[_ticks(low, high) for low, high in states.ranges],
        gradient=[f"#{bytes(colour[:3]).hex()}" for colour in colours[::15]],
    )


def _placing(picture: Picture) -> dict[str, object]:
    """Where the samples go. `runs` has the start and the end of each run that is not blank."""
    is_shown = np.isin(np.arange(math.prod(picture.shape)), picture.shown)
    runs = np.flatnonzero(np.diff(is_shown, prepend=False, append=False)).reshape(-1, 2)
    shares = [(axis - axis[0]) / (axis[-1] - axis[0]) for axis in picture.axes]
    facts = {"shape": picture.shape, "runs": runs.tolist(), "dotted": picture.is_dotted}
    if len(shares) == 1:
        return facts | {"places": shares[0].round(6).tolist()}
    widths = _PIXELS * np.minimum([picture.aspect, 1 / picture.aspect], 1)
    return facts | {"nearest": list(map(_nearest, shares, widths.round().astype(int)))}


def _errors(model: FittedModel | EquationModel, states: States) -> list[float] | None:
    """The estimate for each state, if the model has one that depends on the parameters."""
    if not isinstance(model, FittedModel) or not model._layout.coordinates:
        return None
    errors = [float(f"{error:.2g}") for error in model.error_at(states.rows)]
    return errors if len(set(errors)) > 1 else None


def _sampling(model: FittedModel, pictures: list[Picture]) -> list[str]:
    """What the pictures leave out."""
    layout, notes, first = model._layout, [], pictures[0]
    size = " × ".join(f"{length:,}" for length in first.shape)
    lengths = dict(zip("xyz", model._grid.shape, strict=False))
    if layout.mesh and len(first.axes) == 2:
        notes.append(f"The mesh is sampled at {size} points, so finer detail may be missed.")
    elif layout.coordinates and any(
        length < (len(layout.mesh.points) if layout.mesh else lengths[name])
        for picture in pictures
        for name, length in zip(picture.names, picture.shape, strict=True)
        if len(picture.axes) == 1 or not layout.mesh
    ):
        notes.append(f"The grid is thinned to {size} points, so finer detail may be missed.")
    if layout.mesh and not layout.mesh.cells and len(first.axes) == 2:
        notes.append("It has no cells, so its outline and its holes are inferred from the nodes.")
    if layout.mask is not None:
        notes.append("Masked points are blank.")
    return notes


def _space_ticks(picture: Picture) -> list[list[tuple[float, str]]]:
    """Fewer on a short side."""
    shares = np.minimum([picture.aspect, 1 / picture.aspect], 1)
    return [
        _ticks(axis[0], axis[-1], round(2 + 3 * share))
        for axis, share in zip(picture.axes, shares, strict=False)
    ]


def _nearest(shares: Floats, count: int) -> list[int]:
    """The grid point under each pixel; a grid need not be uniform."""
    pixels = (np.arange(count) + 0.5) / count
    return list(map(int, np.searchsorted((shares[1:] + shares[:-1]) / 2, pixels)))


def _ticks(low: float, high: float, most: int = 5) -> list[tuple[float, str]]:
    """Round values, each with its place in percent and with digits enough to tell it apart."""
    values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    places = 100 * (values - low) / (high - low)
    values = np.where(abs(values) < 1e-9 * (high - low), 0.0, values)
    return [
        (round(float(place), 3), f"{value:.13g}".replace("-", "−", value < 0))
        for place, value in zip(places, values.tolist(), strict=True)
        if -1 <= place <= 101
    ]


@dataclass(frozen=True)
class Sizes:
    chart: Chart
    notes: list[str]
    unit: str
    rows: list[tuple[str, int, float]]  # method, size, error


def fitted_sizes(model: FittedModel) -> Sizes:
    """What the fit measured, which its file keeps."""
    axes, errors = new_axes(), model._errors
    draw_errors(axes, model)
    axes.set_title("")
    source = f" from {errors.trajectories:,} trajectories" * bool(errors.trajectories)
    notes = [
        f"This model is POD itself, with the identity for its map. Its error is {errors.total:.2g}."
        if model.method == "pod"
        else f"This model's error is {errors.total:.2g}, and that of POD with as many "
        f"coefficients is {errors.pod:.2g}.",
        f"Errors are means of ‖prediction − u‖ / ‖u‖ over {errors.held_out:,} held-out snapshots"
        f"{source}, as the fit recorded them. They are estimated, not proved. The reduction "
        f"leaves {errors.reduction:.2g}, and the regression over the parameters "
        f"{model.regression_error:.2g}; the two add in squares, and more snapshots shrink the "
        "second.",
    ]
    rows = [(model.method, *point) for point in errors.by_size if model.method != "pod"]
    rows += [("POD", *point) for point in errors.pod_by_size]
    if errors.spline is not None:
        notes[0] += f" A spline through the snapshots gives {errors.spline:.2g}."
    description = f"Error against the number of coefficients, on log axes. {notes[0]}"
    return Sizes(chart(axes, description), notes, "Coefficients", rows)


def equation_sizes(model: EquationModel, seconds: float) -> Sizes:
    """The file keeps one point. Coarser models are built, and POD is taken of its solutions."""
    pod, snapshots, size = _pod(model)
    tolerances = [model.tol * 10**k for k in range(6, 0, -1) if model.tol * 10**k < size / 2]
    problem = {"domain": model.domain, "equation": model.equation, **equation_formulas(model)}
    search = partial(model_sizes, tolerances, **problem)
    coarser, reason = until_deadline(search, seconds) if tolerances else ([], None)
    own = (model.numbers, model.estimated_error)
    coarser = [point for point in dict.fromkeys(coarser) if point != own]
    axes = new_axes()

    def draw(points: list[tuple[int, float]], look: str, **more: object) -> None:
        axes.loglog(*np.clip(points, (1, FLOOR), HUGE).T, look, **more)

    draw(
        pod, "s-", color="tab:orange", markersize=4, label=f"POD, 1 to {2 ** (len(pod) - 1)} modes"
    )
    if coarser:
        draw([*coarser, own], "o-", color="tab:blue", label="at larger tolerances")
    draw([own], "k*", markersize=13, label="this model")
    axes.set(xlabel="numbers stored", ylabel="largest L² error in x, estimated")
    axes.grid(alpha=0.3)
    axes.legend()
    notes = [
        f"This model stores {own[0]:,} numbers beside its formulas, for an error of {own[1]:.2g}. "
        f"POD with {pod[-1][0]:,} leaves {pod[-1][1]:.2g}.",
        f"Errors are estimated, not proved. POD's modes come from {snapshots:,} of this model's "
        f"solutions on {len(model.x):,} points. Its error is the largest on {_TESTS} others, with "
        "the best coefficients for each, which no real POD model has.",
    ]
    if reason:
        reason = shown(reason, 300).rstrip(".")
        notes.append(f"Not every model at a larger tolerance was built: {reason}.")
    rows = [("larger tolerance", size, error) for size, error in coarser] + [("this model", *own)]
    rows += [("POD", *point) for point in pod]
    description = f"Error against the numbers stored, on log axes. {notes[0]}"
    return Sizes(chart(axes, description), notes, "Numbers", rows)


def _pod(model: EquationModel) -> tuple[list[tuple[int, float]], int, float]:
    """POD's sizes and errors, the snapshots that it had, and the largest norm of a solution."""
    count = int(np.clip(affordable_solutions(model), 200, _SNAPSHOTS))
    lows, highs = model.ranges.T
    u = model(np.random.default_rng(0).uniform(lows, highs, (count + _TESTS, len(lows))))
    height = float(abs(u).max()) or 1.0
    u = u / height
    modes, tests = np.linalg.svd(u[:count], full_matrices=False).Vh, u[count:]
    scale = height * math.sqrt(np.ptp(model.x) / len(model.x))

    def largest(left: Floats) -> float:
        return scale * float(np.linalg.norm(left, axis=1).max())

    points = [
        (int(k) * len(model.x), largest(tests - tests @ modes[:k].T @ modes[:k]))
        for k in _MODES
        if k <= count / 4
    ]
    return points, count, largest(tests)
