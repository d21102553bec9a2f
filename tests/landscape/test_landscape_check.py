"""Intrinsic dimensions, and the verdict on a width."""

import json

import numpy as np
import pytest

from netwright.errors import InputError
from netwright.landscape import dimensions
from netwright.landscape.valleys.valley import valley
from netwright.landscape.verdicts import check

SAFE, HERE = "no spurious valleys for any data", "no spurious valleys on these inputs"
VALLEYS, OPEN = "valleys for some data", "open"
FUNCTIONS = {
    "linear": lambda z: z,
    "square": np.square,
    "1+z": lambda z: 1 + z,
    "z^3": lambda z: z**3,
    "1+z+z^2": lambda z: 1 + z + z**2,
    "(z+1)^3 - 3*z": lambda z: (z + 1) ** 3 - 3 * z,
    "x**4/2 + x^2": lambda z: z**4 / 2 + z**2,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu(0.5)": lambda z: np.maximum(z, z / 2),
    "abs": abs,
    "step": lambda z: 1.0 * (z > 0),
}


def sampled_rank(name, x, bias):
    random = np.random.default_rng(0)
    z = x @ random.normal(size=(x.shape[1], 3000)) + bias * random.normal(size=3000)
    return np.linalg.matrix_rank(np.column_stack([FUNCTIONS[name](z), np.full(len(x), bias)]))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("inputs", [1, 2, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_upper_dimension_is_the_rank_of_many_units(name, inputs, bias):
    x = np.random.default_rng(1).normal(size=(45, inputs))
    found = check(name, inputs, 1, bias=bias)
    upper, lower = found.upper_dimension, found.lower_dimension
    rank = sampled_rank(name, x, bias)

    if upper.is_infinite:
        assert rank > 35
        assert lower.is_infinite
    else:
        assert upper.exact == rank
        assert 1 <= lower.least <= lower.most <= rank


@pytest.mark.parametrize(("k", "d"), [(3, 3), (3, 4), (3, 5), (4, 3), (4, 4), (4, 5), (5, 3)])
def test_the_lower_bound_is_where_powers_first_fill_an_open_set(k, d):
    found, random = check(f"z^{k}", d, 1), np.random.default_rng(2)
    x = random.normal(size=(200, d))

    def tangent_rank(units):
        slopes = (x @ random.normal(size=(d, units))) ** (k - 1)
        return np.linalg.matrix_rank((slopes[:, :, None] * x[:, None]).reshape(len(x), -1))

    least = found.lower_dimension.least
    assert tangent_rank(least - 1) < found.upper_dimension.exact == tangent_rank(least)


@pytest.mark.parametrize(
    ("name", "inputs", "lower"),
    [("linear", 7, "1"), ("square", 7, "7"), ("z^5", 2, "5"), ("tanh", 1, "at least 1")],
)
def test_known_lower_dimensions(name, inputs, lower):
    assert str(check(name, inputs, 1).lower_dimension) == lower


@pytest.mark.parametrize(
    ("name", "inputs", "width", "options", "verdict", "safe_width"),
    [
        ("relu", 10, 50, {}, VALLEYS, None),
        ("relu", 2, 1, {}, VALLEYS, None),
        ("relu", 1, 1, {}, VALLEYS, 2),
        ("relu", 1, 2, {}, SAFE, 2),
        ("relu", 1, 2, {"bias": True}, VALLEYS, None),
        ("abs", 1, 1, {}, SAFE, 1),
        ("tanh", 3, 5, {}, OPEN, None),
        ("sigmoid", 3, 5, {}, VALLEYS, None),
        ("softplus", 1, 5, {"bias": True}, VALLEYS, None),
        ("softplus", 1, 5, {}, OPEN, None),
        ("identity", 9, 1, {"outputs": 4}, SAFE, 1),
        ("1+z", 1, 1, {}, VALLEYS, 2),
        ("1+z", 5, 1, {"bias": True}, SAFE, 1),
        ("square", 10, 9, {}, VALLEYS, 21),
        ("square", 10, 10, {}, OPEN, 21),
        ("square", 10, 20, {}, OPEN, 21),
        ("square", 10, 21, {}, SAFE, 21),
        ("square", 10, 21, {"outputs": 2}, OPEN, 55),
        ("square", 10, 21, {"bias": True}, OPEN, 23),
        ("square", 10, 10, {"bias": True}, OPEN, 23),
        ("square", 2, 3, {}, SAFE, 3),
        ("1+z+z^2", 10, 9, {}, OPEN, 66),
        ("1+z+z^2", 10, 9, {"bias": True}, VALLEYS, 23),
        ("z^3", 5, 2, {}, OPEN, 35),
        ("z^4", 3, 3, {}, VALLEYS, 15),
        ("z^4", 3, 4, {}, OPEN, 15),
        ("z^4", 101, 22_000, {}, VALLEYS, 4_598_126),
        ("z^2+z^4", 5, 5, {}, VALLEYS, 85),
        ("z^2+z^4", 5, 5, {"bias": True}, OPEN, 125),
        ("z^4-z^2", 5, 5, {}, OPEN, 85),
    ],
)
def test_verdicts(name, inputs, width, options, verdict, safe_width):
    found = check(name, inputs, width, **options)

    assert (found.verdict, found.safe_width) == (verdict, safe_width)
    assert (found.theorem is None) == (verdict == OPEN)
    assert safe_width is None or check(name, inputs, safe_width, **options).is_safe


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("case", [("relu", 2, 6), ("relu", 4, 7), ("square", 4, 3), ("z^4", 4, 6)])
def test_the_rows_of_a_valley_are_never_called_safe(case, bias):
    assert check(*case, bias=bias, x=valley(*case).x).verdict == VALLEYS


def test_opposite_points_lower_the_safe_width():
    x = np.array([[1, 0], [0, 1], [1, 1.0]])
    x = np.vstack([x, -x, 2 * x])
    found = check("relu", None, 5, x=x)

    assert found.upper_dimension.exact == sampled_rank("relu", x, False) == 5
    assert (found.verdict, found.safe_width, found.rows) == (HERE, 5, 9)
    assert check("relu", None, 4, x=x).verdict == VALLEYS
    assert check("relu", 2, 5, x=x, bias=True).safe_width == 8


@pytest.mark.parametrize("x", [[[1, np.nan]], [[1, 2, 3]], np.zeros((0, 2)), "text"])
def test_bad_rows(x):
    with pytest.raises(InputError, match=r"^x "):
        check("relu", 2, 3, x=x)


def test_json_gives_numbers_and_flags(cli):
    def facts(name):
        shape = ["--activation", name, "--inputs", 4, "--width", 50]
        return json.loads(cli("landscape", "check", *shape, "--json")[1])

    relu, quartic = facts("ReLU"), facts("z^4")

    assert (relu["upper_dimension"], relu["upper_dimension_infinite"]) == (None, True)
    assert (relu["verdict"], relu["is_safe"], relu["safe_width"]) == (VALLEYS, False, None)
    assert (quartic["upper_dimension"], quartic["is_safe"]) == (35, True)
    assert (quartic["lower_dimension"], quartic["lower_dimension_infinite"]) == (None, False)
    assert quartic["lower_dimension_bounds"] == [10, 20]


def on_table(cli, tmp_path, header, *more):
    path, rows = tmp_path / "data.csv", np.random.default_rng(3).normal(size=(12, 4))
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    return cli("landscape", "check", "--activation", "relu", "--width", 12, "--data", path, *more)


@pytest.mark.parametrize(
    ("header", "more", "columns"),
    [
        ("x1,x2,x3,y", [], "x1,x2,x3"),
        ("y,a,b,c", ["--inputs", 3], "a,b,c"),
        ("a,b,c,d", [], "a,b,c,d"),
        ("a,b,c,d", ["--inputs", 3], "a,b,c"),
        ("a,b,c,d", ["--inputs", 2, "--outputs", 2], "a,b"),
        ("a,b,c,d", ["--target", "b"], "a,c,d"),
        ("a,b,c,d", ["--x", "d", "--x", "a"], "d,a"),
        ("id,x1,x2,price", ["--inputs", 2], "x1,x2"),
        ("x,y,z,label", [], "x,y,z"),
    ],
)
def test_the_input_columns_are_worked_out(cli, tmp_path, header, more, columns):
    facts = json.loads(on_table(cli, tmp_path, header, *more, "--json")[1])

    assert facts["columns"] == columns.split(",")
    assert (facts["upper_dimension"], facts["verdict"]) == (12, HERE)


@pytest.mark.parametrize(
    ("more", "words"),
    [(["--inputs", 2], "a, b, c, d"), (["--inputs", 9], "4 column"), (["--target", "q"], "q")],
)
def test_unclear_columns_are_refused(cli, tmp_path, more, words):
    status, _, error = on_table(cli, tmp_path, "a,b,c,d", *more)

    assert status == 2
    assert words in error


@pytest.mark.parametrize(
    ("name", "more", "words"),
    [
        ("relu", [], "inputs is missing"),
        ("relu", ["--inputs", 2, "--target", "y"], "--data"),
        ("relu", ["--inputs", 2, "--outputs", 0], "outputs must be"),
        ("polynomial", ["--inputs", 2], "write the polynomial"),
        ("z-z+1", ["--inputs", 2], "constant"),
        *[(name, ["--inputs", 2], "unknown") for name in ("mish", "sin(z)", "z^65", "1/z", "")],
    ],
)
def test_bad_input(cli, name, more, words):
    status, out, error = cli("landscape", "check", "--activation", name, "--width", 3, *more)

    assert (status, out) == (2, "")
    assert words in error


def test_an_activation_of_unknown_symmetry_needs_biases(monkeypatch):
    monkeypatch.delitem(dimensions._SYMMETRIES, "sin")

    assert check("sin", None, 3, bias=True, x=np.eye(3)).upper_dimension.exact == 3
    with pytest.raises(InputError, match="sin units span without biases"):
        check("sin", None, 3, x=np.eye(3))
