"""Networks of any activation, evaluated without netwright."""

import numpy as np
from oracles import mp, run_onnx

import netwright


def points_in(box, count, dtype=np.float64, seed=0):
    """Points of the dtype, a fifth of whose coordinates lie on the box's faces."""
    lo, hi = np.array(list(box.values()), float).T
    shares = np.random.default_rng(seed).uniform(-0.12, 1.12, (count, len(lo))).clip(0, 1)
    points = (lo + (hi - lo) * shares).astype(dtype)
    return points[((lo <= points) & (points <= hi)).all(axis=1)]


def forward(layers, points, dtype):
    """The outputs, and each layer's sums, by NumPy in `dtype`."""
    values, sums = points.astype(dtype), []
    for layer in layers:
        z = values @ layer.weight.astype(dtype).T + layer.bias.astype(dtype)
        values = np.where(z > 0, z, z * np.nan_to_num(layer.slopes).astype(dtype))
        values = np.where(layer.uses("tanh"), np.tanh(z), values)
        values = np.where(layer.uses("sigmoid"), (1 + np.tanh(z / 2)) / 2, values)
        sums.append(z)
    return values, sums


def precise(layers, point):
    """The exact outputs of a tanh or sigmoid network at one point."""
    activate = {"tanh": mp.tanh, "sigmoid": mp.sigmoid, "identity": mp.mpf}
    values = point.tolist()
    for layer in layers:
        rows = zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        values = [activate[layer.activation](mp.fdot(row, values) + b) for row, b in rows]
    return values


def evaluations(network, points, folder):
    """The outputs by onnxruntime, by netwright's kernel and by NumPy."""
    netwright.save(network, folder / "net.onnx")
    yield run_onnx(folder / "net.onnx", points)
    yield network(points)
    yield forward(network.layers, points, network.dtype)[0]


def assert_units_bounded(layers, unit_bounds, points):
    sums = forward(layers, points, layers[0].weight.dtype)[1]
    for z, bounds in zip(sums[:-1], unit_bounds, strict=True):
        assert ((bounds[:, 0] <= z) & (z <= bounds[:, 1])).all()
