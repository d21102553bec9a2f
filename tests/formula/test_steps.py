"""Named steps, in text and written from SymPy and traced loops, and read alike by the checker."""

import json

import mpmath
import numpy as np
import pytest
import sympy

import netwright
from netwright import checker, verify
from netwright.checker import parser as checkers
from netwright.checker.formulas import Graph
from netwright.errors import InputError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula, output_name
from netwright.formula.sources import formula_texts
from netwright.harmonics.targets import parse_on_sphere

BOX = {"x": (0.5, 1.0), "y": (1.0, 2.0)}


@pytest.mark.parametrize(
    ("text", "plain", "name"),
    [
        ("a = x + y; a*a", "(x + y)*(x + y)", None),
        ("a = x + y\nb = a*2\nz = sin(b);", "sin((x + y)*2)", "z"),
        ("z = x^2", "x^2", "z"),
        ("\r\n# a model = text\r\na = x  # the first; x\r\n\r\nf = a/y\r\n", "x/y", "f"),
        ("q = 1 - x\n-x*log(q)", "-x*log(1 - x)", None),
        ("  a = x\n    - y\n    + 2\n  -a", "-(x - y + 2)", None),
        ("a = x +\ny\n* 2\na", "x + y*2", None),
        ("a = max(x,\ny\n- 1)\na", "max(x, y - 1)", None),
        ("a =\n-x\n(a)", "-x", None),
        ("a = x\n(a + 1)*y", "(x + 1)*y", None),
        ("x\n- y\n+ 1", "x - y + 1", None),
        ("e = 0.3; 1 - e*cos(x)", "1 - 0.3*cos(x)", None),
        ("unused = log(-x); sin = x; sin(sin)", "sin(x)", None),
        ("s = x; s = s - y/s; s = 2*s", "2*(x - y/x)", "s"),
        ("x = x + 273; x*y", "(x + 273)*y", None),
        ("a = x\nb = -y\na*b", "x*(-y)", None),
        ("a = x \\\r\n+ y\na", "x + y", None),
    ],
)
def test_steps_mean_the_formula_written_out(text, plain, name):
    assert Formula.parse(text, BOX).root is Formula.parse(plain, BOX).root
    assert output_name(text) == name
    graph = Graph(2)
    names = dict(zip(BOX, graph.variables, strict=True))
    assert checkers.parse(graph, text, names) is checkers.parse(graph, plain, names)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = a + x", "the variable a has no range"),
        ("x; y", "has no name and is not the last"),
        ("a = x\n+ y\na", "indent"),
        ("2*a = x", "the variable a has no range"),
        ("2*x = y", "only a name"),
        ("a = b = x", "the variable b has no range"),
        ("a = ; a", "expected a number"),
        (";", "the end of the formula"),
        ("a = (x; a)", "expected '\\)'"),
    ],
)
def test_both_parsers_refuse_bad_steps(text, cause):
    with pytest.raises(InputError, match=cause):
        Formula.parse(text, BOX)
    graph = Graph(2)
    with pytest.raises(checker.BadFile):
        checkers.parse(graph, text, dict(zip(BOX, graph.variables, strict=True)))


@pytest.mark.parametrize("text", ["y = x^2", "y = x*y", "y = 5; x*y"])
def test_an_input_names_no_output_and_is_not_dropped_unread(text):
    with pytest.raises(InputError, match="y already has a value, as an input"):
        Formula.parse(text, BOX)


def test_a_line_that_may_go_on_is_not_taken_for_the_whole_formula():
    with pytest.raises(InputError, match="f is never used; indent"):
        Formula.parse("f = x^2\n+ y", BOX)


def test_a_formula_on_the_sphere_may_have_steps():
    assert parse_on_sphere("a = x1*x3; a + a^2", 3)[1] == [0, 2]


def test_a_chain_of_steps_has_a_limit():
    text = "t0 = x; " + "; ".join(f"t{k + 1} = sin(t{k})" for k in range(1200))

    with pytest.raises(InputError, match="1,201 operations and the limit is 1,000"):
        Formula.parse(text, BOX)


def test_an_undefined_step_is_quoted_as_it_was_written():
    with pytest.raises(InputError, match=r"log\(d\) is undefined .* x - y must be above 0"):
        netwright.compile("d = x - y\nlog(d)", BOX, 1e-3)


def newton(x, t1):
    """Fifty steps towards the root of x, each of which uses the last three times."""
    s = t1
    for _ in range(50):
        s = s - (s - x / s) / 10
    return s


@pytest.mark.parametrize("kind", ["traced", "sympy"])
def test_a_loop_that_reuses_its_result_stays_short(kind):
    box = {"x": (1.0, 2.0), "t1": (1.2, 1.2)}
    x, t1 = sympy.symbols("x t1")
    with sympy.evaluate(False):
        source = newton if kind == "traced" else newton(x, t1)

    (text,) = formula_texts(source, list(box))

    assert len(text) < 5000
    points = np.linspace(1, 2, 101)
    values = sample(Formula.parse(text, box).root, {variable("x"): points})
    np.testing.assert_allclose(values, newton(points, 1.2), rtol=1e-12)


@pytest.mark.long
def test_a_loop_that_reuses_its_result_is_proved():
    network = netwright.compile(newton, {"x": (1.0, 2.0), "t1": (1.2, 1.2)}, 1e-4)

    points = np.column_stack([np.linspace(1, 2, 101), np.full(101, 1.2)])
    assert abs(network(points)[:, 0] - newton(*points.T)).max() <= network.certificate.error_bound
    assert verify.check_certificate(network).method == "proof"


def test_a_model_from_a_file_is_compiled_named_and_kept(cli, tmp_path):
    model, path = tmp_path / "model.txt", tmp_path / "f.onnx"
    text = "# Gaussian\r\nz = (x - 1)/2\r\np = normcdf(z) + normpdf(z)\r\n"
    model.write_bytes(b"\xef\xbb\xbf" + text.encode())
    request = ["compile", f"@{model}", "x^2", "--on", "x=-3:3", "--tol", 1e-4]

    status, out, _ = cli(*request, "-o", path, "--json")

    network = netwright.load(path)
    assert (status, network.outputs) == (0, ("p", "output2"))
    exact = float(mpmath.ncdf(0.25) + mpmath.npdf(0.25))
    assert abs(network([1.5])[0, 0] - exact) <= json.loads(out)["error_bound"]
    assert checker.check(path).formulas[0] == text.strip()
    assert cli(*request, "-o", model)[0] == 2
    assert model.read_bytes().endswith(text.encode())


def test_every_command_on_formulas_reads_a_file(cli, tmp_path):
    model, path, box = tmp_path / "model.txt", tmp_path / "f.onnx", ["--on", "x=-1:1"]
    model.write_text("d = x - 0.5\nf = d^2 + abs(d)\n")

    assert cli("compile", f"@{model}", *box, "--tol", 1e-2, "-o", path)[0] == 0
    assert cli("verify", path, f"@{model}", *box, "--tol", 2e-2)[0] == 0
    assert cli("frontier", f"@{model}", *box, "--tol", 1e-2, "--max-depth", 1)[0] == 0
    assert cli("minimize", f"@{model}", *box, "--tol", 1e-2)[0] == 0


def test_outputs_need_different_names():
    with pytest.raises(InputError, match="same name"):
        netwright.compile(["f = x", "f = y"], BOX, 1e-3)


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("sqr(x - y)", lambda x, y: (x - y) ** 2),
        ("cbrt(x + y)", lambda x, y: np.cbrt(x + y)),
        ("exp2(x/10)", lambda x, y: np.exp2(x / 10)),
        ("clip(x, y/3 - 20, 5)", lambda x, y: np.clip(x, y / 3 - 20, 5)),
        ("softplus(30*x)", lambda x, y: np.logaddexp(0, 30 * x)),
        ("logaddexp(x, y)", np.logaddexp),
        ("normcdf(x)", lambda x, y: np.array([float(mpmath.ncdf(v)) for v in x])),
        ("normpdf(x)", lambda x, y: np.array([float(mpmath.npdf(v)) for v in x])),
    ],
)
def test_a_shorthand_is_proved_on_a_wide_box(text, oracle):
    network = netwright.compile(text, {"x": (-30, 30), "y": (-30, 30)}, 1e-2)
    points = (
        np.random.default_rng(0).uniform(-30, 30, (500, 2)) * np.geomspace(1e-6, 1, 500)[:, None]
    )

    assert abs(network(points)[:, 0] - oracle(*points.T)).max() <= network.certificate.error_bound
    assert network.certificate.proof is not None


def test_a_pyomo_expression_is_refused_by_name():
    environ = pytest.importorskip("pyomo.environ")
    model = environ.ConcreteModel()
    model.x = environ.Var()

    with pytest.raises(InputError, match="a Pyomo expression is not a formula"):
        netwright.compile(model.x**2, BOX, 1e-3)
    with pytest.raises(InputError, match="a Pyomo expression is not a formula"):
        netwright.minimize(model.x**2, BOX, 1e-3)
    with pytest.raises(InputError, match="a Pyomo expression is not a formula"):
        netwright.compile([model.x, "x"], BOX, 1e-3)
    with pytest.raises(InputError, match=r"cannot trace the function: .* Pyomo's sin"):
        formula_texts(lambda x: environ.sin(x), ["x"])
