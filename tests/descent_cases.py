"""Random networks and data for descent paths, with optima found another way."""

import itertools

import numpy as np

from netwright import Layer, Network

STARTS = ("random", "dead", "duplicate", "zero", "idle", "tiny", "unbalanced", "fitted")
DATA = ("plain", "repeated", "flat", "scaled", "mirrored")
POLYNOMIALS = {"cubic": (0, 0, 0, 1), "mixed": (1, 0.5, 0, 0, 0.25), "parabola": (1, -2, 0.5)}


def make_data(random, kind, rows, inputs, outputs):
    x = random.normal(size=(rows, inputs))
    if kind == "repeated":
        x[rows // 2 :] = x[random.integers(rows // 2, size=rows - rows // 2)]
    elif kind == "flat":
        x[:, -1] = x[:, 0] * 2 if inputs > 1 else 1.5
    elif kind == "scaled":
        x *= 10.0 ** random.uniform(-2, 1, inputs)
    elif kind == "mirrored":
        x[rows // 2 :] = x[: rows - rows // 2] * random.choice([-1, 2, 0], (rows - rows // 2, 1))
    return x, random.normal(size=(rows, outputs)) + 1


def make_network(random, start, sizes, activation, bias, x, y):
    matrices = [random.normal(size=(m, n + 1)) for n, m in itertools.pairwise(sizes)]
    for k, matrix in enumerate(matrices[:-1]):
        after = matrices[k + 1]
        if start == "dead":
            matrix[::2] = 0
            matrix[::2, -1] = -1
        elif start == "duplicate":
            matrix[:] = matrix[random.integers(min(2, len(matrix)), size=len(matrix))]
        elif start == "idle":
            after[:, :-1:2] = 0
        elif start == "unbalanced":
            scales = 10.0 ** random.uniform(-3, 0, len(matrix))
            matrix *= scales[:, None]
            after[:, :-1] /= scales
    for matrix in matrices:
        matrix *= {"zero": 0, "tiny": 1e-4}.get(start, 1)
        matrix[:, -1] *= bias
    extra = {"slope": 0.2, "coefficients": POLYNOMIALS.get(activation)}
    name = "polynomial" if activation in POLYNOMIALS else activation
    hidden = [Layer(m[:, :-1], m[:, -1], name, **extra) for m in matrices[:-1]]
    last = matrices[-1]
    if start == "fitted" and hidden:
        features = np.column_stack([Network(hidden)(x), np.full(len(x), float(bias))])
        last = np.linalg.lstsq(features, y, rcond=1e-4)[0].T * np.append(np.ones(sizes[-2]), bias)
    return Network([*hidden, Layer(last[:, :-1], last[:, -1], "identity")])


def monomials(x, degrees):
    x = x / abs(x).max(axis=0).clip(1e-300)
    indices = (itertools.combinations_with_replacement(range(x.shape[1]), k) for k in degrees)
    return np.column_stack([x[:, list(i)].prod(axis=1) for i in itertools.chain(*indices)])


def all_features(random, activation, x, bias):
    """Columns that span all that the activation does on x."""
    terms = {"square": (0, 0, 1), "identity": (0, 1), **POLYNOMIALS}.get(activation)
    if terms:
        return monomials(x, range(len(terms)) if bias else np.flatnonzero(terms))
    if bias:
        return (x[:, None] == x).all(axis=2).astype(float)
    if activation in ("relu", "leaky_relu", "abs"):
        x = x / abs(x).max(axis=0).clip(1e-300)
        z = x @ random.normal(size=(x.shape[1], 20_000))
        return np.maximum(z, {"relu": 0, "leaky_relu": 0.2, "abs": -1}[activation] * z)
    same, opposite = ((x[:, None] == sign * x).all(axis=2).astype(float) for sign in (1, -1))
    if activation == "cos":
        return same + opposite
    return np.column_stack([same - opposite, np.full(len(x), activation == "sigmoid")])


def least_loss(features, y, rank=None):
    """Least squares, or reduced-rank regression."""
    basis, values, _ = np.linalg.svd(features, full_matrices=False)
    basis = basis[:, values > 1e-11 * values[0]]
    explained = np.linalg.svd(basis.T @ y, compute_uv=False)[:rank] if basis.size else np.zeros(0)
    return ((y**2).sum() - (explained**2).sum()) / len(y)


def walk(path, x, y, points):
    """The loss, by our own forward pass, and all weights at equally spaced t."""
    from netwright.network.layer import activate

    losses, weights = [], []
    for network in map(path, np.linspace(0, 1, points)):
        values = x
        for layer in network.layers:
            values = activate(layer, values @ layer.weight.T + layer.bias)
        losses.append(((values - y) ** 2).sum() / len(y))
        weights.append(
            np.concatenate([b for a in network.layers for b in (a.weight, a.bias)], None)
        )
    return np.array(losses), np.array(weights)


def make_case(family, seed):
    """A network that is wide enough, its data, whether it has biases, and the least loss."""
    random = np.random.default_rng([seed, len(family)])
    start, data = STARTS[seed % len(STARTS)], DATA[seed % len(DATA)]
    bias, d, outputs = bool(random.integers(3)), random.integers(1, 5), random.integers(1, 4)
    if family == "linear":
        d, outputs = random.integers(1, 7, 2)
        x, y = make_data(random, data, random.integers(3, 30), d, outputs)
        sizes, activation = [d, *random.integers(1, 7, random.integers(1, 5)), outputs], "identity"
        centred = [array - array.mean(axis=0) * bias for array in (x, y)]
        best = least_loss(centred[0].round(13), centred[1], min(sizes))
    else:
        if family == "quadratic":
            activation = "parabola" if bias and seed % 3 == 0 else "square"
            d, outputs, rows = d + 3, 1, random.integers(20, 80)
        else:
            names = ["relu", "relu", "leaky_relu", "abs", "tanh", "sigmoid", "cos", "square"]
            activation, rows = random.choice([*names, *POLYNOMIALS]), random.integers(4, 30)
            d = max(d, 2 * (not bias))
        x, y = make_data(random, data, rows, d, outputs)
        features = all_features(random, activation, x, bias)
        rank = min(np.linalg.matrix_rank(features), rows)
        width = 2 * (d + bias) + 1 if family == "quadratic" else rank
        sizes, best = [d, width + random.choice([0, 0, 3]), outputs], least_loss(features, y)
    return make_network(random, start, sizes, str(activation), bias, x, y), x, y, bias, best
