"""Random networks, and their exact values, for the tests of bounds."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from netwright import Layer, Network

LINEAR = ("relu", "relu", "leaky_relu", "identity")
EVERY = (*LINEAR, "tanh", "sigmoid")


def random_network(random, sizes, activations=("relu",), last=("identity",), scale=1.0):
    layers = []
    for index, (before, units) in enumerate(pairwise(sizes)):
        names = random.choice(last if index == len(sizes) - 2 else activations, units)
        weight = scale * random.normal(size=(units, before)) / before**0.5
        slope = random.choice([0.01, 0.3, -1.0, 2.5], units)
        layers.append(Layer(weight, 0.3 * random.normal(size=units), tuple(names), slope=slope))
    return Network(layers)


def float_pass(network, points):
    """Every layer's pre-activations, then the outputs."""
    found = []
    for layer in network.layers:
        found.append(z := points @ layer.weight.T + layer.bias)
        points = np.where(z < 0, layer.slopes * z, z)
        points = np.where(layer.uses("tanh"), np.tanh(z), points)
        points = np.where(layer.uses("sigmoid"), (1 + np.tanh(z / 2)) / 2, points)
    return [*found, points]


def exact(array):
    return np.vectorize(Fraction, [object])(np.asarray(array, np.float64))


def exact_pass(network, point):
    """The same in rationals, at one point of a piecewise linear network."""
    found, values = [], exact(point)
    for layer in network.layers:
        found.append(z := exact(layer.weight) @ values + exact(layer.bias))
        values = np.where(z < 0, exact(layer.slopes) * z, z)
    return [*found, values]
