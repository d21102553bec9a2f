"""Small networks and models for the tests of reports."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from netwright import Certificate, Layer, Network, rom
from netwright.rom.fitting.estimates import Errors
from netwright.rom.fitting.model import Example, FittedModel
from netwright.rom.fitting.parts import PodModes
from netwright.rom.fitting.problem import Level, layout_of, parameters_of
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.registration.images import Encoding, Images, Raster, Rounded
from netwright.rom.fitting.registration.neighbours import Neighbours
from netwright.rom.grid import Scaling
from netwright.rom.regression.interpolation import Interpolant
from netwright.rom.snapshots.cells import lattice
from netwright.rom.snapshots.fields import Form
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.mesh import Mesh

DATA = Path(__file__).parent / "data"
HOSTILE = ("</script><b id=in>", '"><img src=a onerror=alert(1)>', "$\\no$ {{7*7}}<!--\0\ud800")


def chord(bound=0.26, formula="x^2", name="x", **more):
    """The chord of x² on [0, 1]: it lies above, by 1/4 at most."""
    layers = Layer([[1.0]], [0.0]), Layer([[1.0]], [0.0], "identity")
    claim = {"formulas": (formula,), "domain": {name: (0, 1)}, "error_bounds": (bound,)}
    return Network(layers, certificate=Certificate(**{"evidence": "proved"} | claim | more))


def hostile_network():
    network = chord(
        formula=f"<{HOSTILE[0]}>",
        name=HOSTILE[2],
        assumptions=HOSTILE,
        clamped=HOSTILE,
        method=HOSTILE[1],
    )
    return replace(network, outputs=(HOSTILE[1],))


def stored(name):
    return rom.load(DATA / f"version1_{name}.nwr")


def renamed(model, parameters, fields):
    return FittedModel(
        model.method,
        model._parts,
        model._regressor,
        replace(model._parameters, names=parameters),
        model._scaling,
        replace(model._layout, form=Form.real(len(fields), fields)),
        model._errors,
    )


def hostile_model():
    model = stored("mesh")
    fields = len(model._scaling.levels)
    return renamed(model, (HOSTILE * 2)[: len(model.ranges)], HOSTILE[::-1][:fields])


def front(parameters):
    """A step at 0.1 + t·(1 + Σ k·mₖ / 100), so that no two parameters act alike."""
    names = [f"m{k + 1}" for k in range(parameters)]
    speed = "+".join(["1", *(f"{k + 1}*{name}/100" for k, name in enumerate(names))])
    box = {"x": (0, 1), "t": (0, 0.6)} | dict.fromkeys(names, (-1, 1))
    return rom.build("step(0.1-x)", box, 1e-2, speed=speed)


def uneven_plane():
    """Two fields on the last axis, a falling uneven x, and a parameter that is constant."""
    x, y = np.linspace(1, 0.2, 14) ** 2, np.linspace(-3, 5, 9)
    params = np.array([(t, 7.0, a) for a in (1.0, 1.5, 2.0) for t in np.linspace(0, 1, 4)])
    t, _, a = params.T[:, :, None, None]
    u = np.stack([(1 + t) * x[:, None] + a * y, 100 * t * y + a * x[:, None] ** 2], -1)
    return rom.fit((x, y), params, u)


def gas():
    """Two named fields of very different sizes, as cell averages across a moving jump."""
    edges = np.linspace(0, 1, 41)
    params = np.array([(t, c) for c in (0.6, 0.8, 1.0) for t in np.linspace(0, 0.5, 5)])
    behind = np.clip((0.2 + params[:, :1] * params[:, 1:] - edges[:-1]) * 40, 0, 1)
    fields = {"density": 1e-3 * (1 + behind), "pressure": 1e5 - 300 * behind}
    return rom.fit((edges[1:] + edges[:-1]) / 2, params, fields, values="cells")


PARAMS = np.array([(t, c) for c in (0.8, 1.0, 1.2) for t in np.linspace(0, 1, 6)])


def unsearched(x, solution):
    """The spline through `solution(t, c)`, which are columns, without the time that a fit takes."""

    def at(params):
        return gather(x, {"t": params[:, 0], "c": params[:, 1]}, solution(*params.T[..., None]))

    seen, held = at(PARAMS), at(PARAMS[[6, 8, 3, 10]] + 0.08)
    layout, parameters = layout_of(seen, False), parameters_of(seen)
    scaling = Scaling.of(replace(seen, u=np.nan_to_num(seen.u)), (False,) * len(seen.axes), False)
    u, truths = (np.nan_to_num(each.u).reshape(*each.u.shape[:2], -1) for each in (seen, held))
    modes = (u - scaling.levels[:, None]) / scaling.heights[:, None]
    part = PodModes(np.concatenate([0 * modes[:1], modes]), scaling.space(layout))
    spline = Interpolant.through(parameters.scaled(PARAMS), np.eye(len(PARAMS)))
    sizes = ((1, 0.5), (len(PARAMS), 0.01))
    errors = Errors(0.01, 0.001, 0.02, 0.0, 6, 1, sizes, ((1, 0.6), (len(PARAMS), 0.02)))
    model = FittedModel("interpolation", (part,), spline, parameters, scaling, layout, errors)
    predicted = model._evaluated(held.params, model._grid, False)
    model._examples = tuple(map(Example, held.params, truths, predicted))[:3]
    return model


def squares(*counts):
    """The nodes and the cells of a lattice on [0, 2] × [0, 1] (× [0, 1])."""
    axes = [np.linspace(0, 1 + (k == 0), count + 1) for k, count in enumerate(counts)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    ((name, cells),) = lattice(nodes.shape[:-1], "C")
    return nodes.reshape(-1, len(counts)), name, cells


def holed(*counts, on_cells=False, has_cells=True):
    """`squares` without those where |x - 1| and |y - 1/2| are both under 1/4."""
    nodes, name, cells = squares(*counts)
    cells = cells[(abs(nodes[cells].mean(1)[:, :2] - [1, 0.5]) > 0.25).any(1)]
    used, numbers = np.unique(cells, return_inverse=True)
    return Mesh(nodes[used], ((name, numbers.reshape(cells.shape)),) * has_cells, on_cells)


def ramp(x, y, z=0.0):
    """Linear in space, so that any picture of it can be exact."""
    return lambda t, c: (1 + t) * x - c * y + t * z


def flow():
    """A vector and a scalar on the nodes of a mesh with a hole."""
    mesh = holed(16, 8)
    x, y = mesh.nodes.T
    return unsearched(mesh, lambda t, c: {"v": np.stack([t * y, c * x], -1), "p": ramp(x, y)(t, c)})


def masked_line():
    x = np.linspace(0, 2, 41)
    return unsearched(x, lambda t, c: np.where(abs(x - 1) < 0.12, np.nan, np.exp(1j * c * x - t)))


def on_points(mesh):
    return unsearched(mesh, ramp(*mesh.points.T))


def box():
    axes = np.linspace(0, 2, 9), np.linspace(1, 0, 8), np.linspace(0, 1, 10)
    x, y, z = np.meshgrid(*axes, indexing="ij")
    field = ramp(np.where(np.hypot(x - 1, y - 0.5) < 0.3, np.nan, x), y, z)
    return unsearched(axes, lambda t, c: field(t[..., None, None], c[..., None, None]))


def drifting(dimensions):
    """A registration that knows the motion of its blob: along x, at the speed 0.5."""
    axes = tuple(np.linspace(0, 1, 18 + k) for k in range(dimensions))
    x, *others = np.meshgrid(*axes, indexing="ij")

    def blob(t, c):
        t, c = (np.reshape(each, (-1, *[1] * dimensions)) for each in (t, c))
        return c * np.exp(-30 * ((x - 0.25 - 0.5 * t) ** 2 + sum((y - 0.5) ** 2 for y in others)))

    model = unsearched(axes if others else axes[0], blob)
    data = Level.of(model._grid, model._parts[0].modes[1:])
    images = Images.of(data.u, raster := Raster.of(data), Encoding(False, np.ones(1), 0.0))
    potentials = np.zeros((len(PARAMS), dimensions, *[3] * dimensions))
    potentials.T[..., 0, :] = 0.5 * PARAMS[:, 0] / model._scaling.lengths[0]
    neighbours = Neighbours.of(model._parameters.scaled(PARAMS))
    part = CarriedSnapshots(data.grid, neighbours, raster.box, Rounded.of(potentials, 0.0), images)
    model._method, model._parts = "registration", (part,)
    return model


ANGLES = np.arange(200) * np.pi / 100
SHAPES = {
    "masked line": masked_line,
    "flow": flow,
    "cells": lambda: on_points(holed(8, 4, 3, on_cells=True)),
    "curve": lambda: on_points(Mesh(np.column_stack([np.cos(ANGLES), 0.2 * np.sin(ANGLES)]))),
    "box": box,
    "scalars": lambda: unsearched(None, lambda t, c: {"a": (t * c)[:, 0], "b": (t * t - c)[:, 0]}),
}
