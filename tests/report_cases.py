"""Small networks and models for the tests of reports."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from netwright import Certificate, Layer, Network, rom
from netwright.rom.fitting.model import FittedModel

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
        replace(model._layout, field_names=fields),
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
