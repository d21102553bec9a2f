"""The ONNX reader against exact arithmetic and onnxruntime, with constants from 1e-30 to 1e30.

Each graph is built together with its exact values, in mpmath at 4,000 bits.
"""

import pickle

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from long_run import quick_then_long
from onnx_graphs import Graph

from netwright import InputError, load
from netwright.formats.onnx import arithmetic, convolutions, machine_learning, reductions, shapes
from netwright.network.source import Runtime
from netwright.rigor.interval import Interval
from netwright.verify.bounds.deviation import folding_error

POINTS, WIDTH = 4, 2
SEEDS = range(300)
ML = {"domain": "ai.onnx.ml"}
mp = mpmath.mp.clone()
mp.prec = 4000
exact = np.vectorize(lambda value: mp.mpf(float(value)), otypes=[object])


def each(function):
    return np.vectorize(function, otypes=[object])


CURVES = {
    "tanh": each(mp.tanh),
    "sigmoid": each(lambda z: (1 + mp.tanh(z / 2)) / 2),
    "erf": each(mp.erf),
    "sin": each(mp.sin),
    "cos": each(mp.cos),
    "softplus": each(lambda z: max(z, 0) + mp.log1p(mp.exp(-min(abs(z), 10**4)))),
    "step": each(lambda z: mp.mpf(z > 0)),
    "square": each(lambda z: z * z),
}


class Case:
    """A random graph on (n, WIDTH), and its exact `values` at `points`."""

    def __init__(self, seed):
        self.g = g = Graph(opset=15, dtype=np.float32 if seed % 2 else np.float64, seed=seed)
        self.rng, self.wild = g.rng, [0.0, 0.15, 0.6][seed % 3]
        self.points = g.normal(POINTS, WIDTH)
        self.steps = [(g.input("n", WIDTH), exact(self.points))]
        for _ in range(self.rng.integers(1, 7)):
            self.steps.append(self.step(*self.steps[-1]))
        self.output, self.values = self.steps[-1]

    def constant(self, *shape, dtype=None):
        decades = np.where(self.rng.random(shape) < self.wild, 30, 1)
        sizes = 10 ** (self.rng.uniform(-1, 1, shape) * decades)
        return (self.rng.choice([-1, 1], shape) * sizes).astype(dtype or self.g.dtype)

    def step(self, x, v):
        g, rng, n = self.g, self.rng, WIDTH
        y, u = self.steps[rng.integers(len(self.steps))]
        w, b, c, d = self.constant(n, n), *self.constant(3, n)
        lo, hi = np.sort(self.constant(2))
        alpha, beta = self.constant(2, dtype=np.float32).tolist()
        s, t = self.constant(2, n, dtype=np.float32)
        we, be, ce, de, one = *map(exact, (w, b, c, d)), mp.mpf(1)
        root = each(mp.sqrt)(abs(de) + abs(alpha))
        mask, curve = rng.random(n) < 0.5, rng.choice(["Tanh", "Sigmoid", "Sin", "Cos"]).item()
        mode = rng.choice(["constant", "edge", "reflect"]).item()

        def rearranged():
            a, e = g("Split", g("Transpose", x), axis=0, outputs=2)
            swapped = g("Transpose", g("Concat", e, a, axis=0))
            tall = g("Flatten", g("Unsqueeze", g("Gather", swapped, [1, 0], axis=1), [1]))
            same = g("Squeeze", g("Reshape", tall, [-1, 1, n]), [1])
            return g("Dropout", g("Identity", g("CastLike", same, x))), v

        def folded_constants():
            ones = onnx.numpy_helper.from_array(np.ones(1, g.dtype))
            fours = g("Mul", g("ConstantOfShape", [n], value=ones), g("ReduceProd", [2.0, 2.0]))
            halves = g("Div", g("Exp", g("Log", [1.0])), g("Sqrt", fours))
            halves = g("Reciprocal", g("Reciprocal", halves))
            first = g("Equal", g("Constant", value_ints=[0, 1]), [0])
            return g("Where", first, g("Mul", x, halves), x), v / [2, 1]

        def total(kind, share):
            column = g(kind, x, *[[1]] * (share == 1), **({} if share == 1 else {"axes": [1]}))
            return g("Expand", column, g("Shape", x)), np.tile(v.sum(1)[:, None] * share, n)

        def convolution():
            tall = g("Conv", g("Unsqueeze", x, [1]), w[:, None], b)
            return g("Flatten", tall), v @ we.T + be

        def reduced(kind, values):
            is_pool = kind.startswith("Global")
            y = g("Flatten", g(kind, g("Unsqueeze", x, [1]))) if is_pool else g(kind, x, axes=[1])
            return g("Expand", y, g("Shape", x)), np.tile(values[:, None], n)

        def sliding(kind, mode):
            """Windows of three values over a padded row.

            A maximum rounds relative to its largest entrant, so its padding is never tiny.
            """
            pads = [0, 0, 1] * 2
            value = np.copysign(max(abs(c[0]), 0.5), c[0]) if kind == "MaxPool" else c[0]
            row = g("Pad", g("Unsqueeze", x, [1]), pads, value, mode=mode)
            options = {"constant_values": mp.mpf(float(value))} if mode == "constant" else {}
            wide = np.pad(v, [(0, 0), (1, 1)], mode, **options)
            patches, kernel = np.stack([wide[:, :3], wide[:, 1:]], axis=1), self.constant(3)
            if kind == "Conv":
                return g("Flatten", g(kind, row, kernel[None, None])), patches @ exact(kernel)
            values = patches.max(2) if kind == "MaxPool" else patches.sum(2) / 3
            return g("Flatten", g(kind, row, kernel_shape=[3])), values

        def repeated():
            stack = self.constant(2 * n, n)
            twice = g("Concat", x, g("Slice", x, [0], [n], [1]), axis=1)
            return g("MatMul", twice, stack), np.hstack([v, v]) @ exact(stack)

        steps = [
            lambda: (g("Gemm", x, w, b), v @ we + be),
            lambda: (g("Gemm", x, w, b, alpha=alpha, beta=beta), v @ we * alpha + be * beta),
            lambda: (g("MatMul", x, w), v @ we),
            lambda: (g("Add", x, c), v + ce),
            lambda: (g("Sub", c, x), ce - v),
            lambda: (g("Mul", x, c), v * ce),
            lambda: (g("Div", x, c), v / ce),
            lambda: (g("Neg", x), -v),
            lambda: (g("Sub", x, y), v - u),
            lambda: (g("Sum", x, c, y), v + ce + u),
            lambda: (g("Relu", x), np.maximum(v, 0 * one)),
            lambda: (g("Abs", x), abs(v)),
            lambda: (g("Sign", x), each(mp.sign)(v)),
            lambda: (g("Max", x, c), np.maximum(v, ce)),
            lambda: (g("Min", c, x), np.minimum(v, ce)),
            lambda: (g("Max", x, y), np.maximum(v, u)),
            lambda: (g("Min", x, y, c), np.minimum(np.minimum(v, u), ce)),
            lambda: (g("Clip", x, lo, hi), np.minimum(np.maximum(v, exact(lo)), exact(hi))),
            lambda: (g("Clip", x, 0.0, abs(hi)), np.minimum(np.maximum(v, 0), exact(abs(hi)))),
            lambda: (g("Where", mask, x, y), np.where(mask, v, u)),
            lambda: (g(curve, x), CURVES[curve.lower()](v)),
            lambda: (g("Pow", x, 3.0), v**3),
            lambda: (g("Mul", x, g("Add", g("Mul", x, lo), hi)), v * (v * exact(lo) + exact(hi))),
            lambda: total("ReduceSum", 1),
            lambda: total("ReduceMean", one / n),
            lambda: (
                g("BatchNormalization", x, b, c, w[0], abs(d), epsilon=abs(alpha)),
                (v - we[0]) / root * be + ce,
            ),
            lambda: reduced("ReduceMax", v.max(1)),
            lambda: reduced("ReduceMin", v.min(1)),
            lambda: reduced("ReduceL1", abs(v).sum(1)),
            lambda: sliding("MaxPool", mode),
            *(rearranged, folded_constants, repeated),
        ]
        if g.dtype == np.float32:  # onnxruntime has these in no other type
            steps += [
                convolution,
                lambda: (g("Erf", x), CURVES["erf"](v)),
                lambda: (g("ArrayFeatureExtractor", x, [1, 0], **ML), v[:, ::-1]),
                lambda: (g("Binarizer", x, threshold=alpha, **ML), CURVES["step"](v - alpha)),
                lambda: (
                    g("LinearRegressor", x, coefficients=w.ravel(), intercepts=b, targets=n, **ML),
                    v @ we.T + be,
                ),
                lambda: sliding("Conv", mode),
                lambda: sliding("AveragePool", mode),
                lambda: reduced("GlobalMaxPool", v.max(1)),
                lambda: reduced("GlobalAveragePool", v.sum(1) / n),
                lambda: (
                    g("HardSigmoid", x, alpha=alpha, beta=beta),
                    np.maximum(np.minimum(v * alpha + beta, one), 0 * one),
                ),
                lambda: (g("Softplus", x), CURVES["softplus"](v)),
                lambda: (g("LeakyRelu", x, alpha=alpha), np.where(v < 0, v * alpha, v)),
                lambda: (g("PRelu", x, c), np.where(v < 0, v * ce, v)),
                lambda: (
                    g("Scaler", x, offset=s, scale=t, **ML),
                    (v - exact(s)) * exact(t),
                ),
            ]
        there, back = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
        there, back = (back, there) if g.dtype == np.float32 else (there, back)
        steps.append(lambda: (g("Cast", g("Cast", x, to=there), to=back), v))
        return steps[rng.integers(len(steps))]()


def exact_values(network, points):
    values = exact(points)
    for layer in network.layers:
        sums = values @ exact(layer.weight).T + exact(layer.bias)
        values = np.where(sums < 0, sums * exact(np.nan_to_num(layer.slopes)), sums)
        polynomial = each(lambda z, terms=layer.coefficients: mp.polyval(terms[::-1], z))
        for name in layer.names & {*CURVES, "polynomial"}:
            units = layer.uses(name)
            values[:, units] = CURVES.get(name, polynomial)(sums[:, units])
    return values


def in_onnxruntime(path, points):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x0": points})[0]


def judged(case, path):
    """Check one graph. Gives how many of its values were compared with onnxruntime's."""
    try:
        network = load(case.g.save(path, case.output))
    except InputError as error:
        assert "polynomial" in str(error)  # noqa: PT017
        return 0
    points, truth = case.points, case.values
    moved = np.array([folding_error(network, Interval(point)) for point in points])
    assert (abs(exact_values(network, points) - truth) <= exact(moved) + mp.mpf(2) ** -3000).all()

    # Where the file's own arithmetic is accurate, so is each way of ours.
    theirs = in_onnxruntime(path, points).astype(np.float64)
    eps, sizes = float(np.finfo(case.g.dtype).eps), abs(truth).astype(float)
    errors = abs(exact(np.nan_to_num(theirs)) - truth).astype(float)
    nudges = np.random.default_rng(0).uniform(-100 * eps, 100 * eps, (4, *points.shape))
    nearby = [in_onnxruntime(path, (points * (1 + d)).astype(points.dtype)) for d in nudges]
    with np.errstate(all="ignore"):
        steady = abs(np.array(nearby) - theirs).max(axis=0) <= 1e4 * eps * sizes
        fair = steady & (errors <= 10 * eps * sizes) & (sizes > 0) & np.isfinite(theirs).all()
    close = np.sqrt(eps) * sizes[fair]
    assert (abs(network(points)[fair] - theirs[fair]) <= close).all()
    if not case.wild:
        assert (moved <= 1e-12 * max(abs(values).max() for _, values in case.steps)).all()
    if network.source:
        run = pickle.loads(pickle.dumps(network)).source.run  # noqa: S301
        assert (abs(run(points, Runtime())[fair] - theirs[fair]) <= close).all()
    return int(fair.sum())


@pytest.mark.parametrize("first", quick_then_long(SEEDS[::50], 2))
def test_what_is_read_is_the_function_in_the_file(first, tmp_path):
    compared = [judged(Case(seed), tmp_path / f"{seed}.onnx") for seed in range(first, first + 50)]
    assert sum(compared) > 0.5 * 50 * POINTS * WIDTH


def test_the_graphs_use_every_operator():
    used = {node.op_type for seed in SEEDS for node in Case(seed).g.nodes}
    tables = arithmetic, convolutions, machine_learning, reductions, shapes
    names = {name.split(".")[-1] for each in tables for name in each.OPERATORS}
    assert used == names - {"Imputer", "ZipMap"}  # which change nothing
