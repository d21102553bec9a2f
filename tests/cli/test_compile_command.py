import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import netwright

ON = ("--on", "x=0:1")
NETWRIGHT = Path(sys.executable).with_name("netwright")


def test_compile_then_eval(cli, tmp_path):
    path, points = tmp_path / "f.onnx", tmp_path / "points.csv"
    status, out, err = cli(
        "compile", "x*y", "x-y", "--on=y=0:2*pi", "--on=x=-1:1", "--tol=1e-6", "-o", path, "--json"
    )
    facts, network = json.loads(out), netwright.load(path)
    points.write_text("x,y\n0.5,3\n")

    assert (status, err, facts["evidence"]) == (0, "", "proved")
    assert facts["error_bound"] == network.certificate.error_bound <= 1e-6
    for key in ("depth", "width", "units", "switching", "weights"):
        assert facts[key] == getattr(network, key) > 0
    values = cli("eval", path, points)[1].splitlines()[1].split(",")
    assert [float(value) for value in values] == pytest.approx([1.5, -2.5], abs=1e-6)


@pytest.mark.parametrize("formula", ["-x^2", "-cos(x)", "-hypot(x,1)", "- x", "-1"])
def test_a_formula_may_start_with_a_minus(cli, formula):
    status, out, _ = cli("compile", formula, *ON, "--tol", "1e-3", "--json")

    assert (status, json.loads(out)["formulas"]) == (0, [formula])


def test_the_summary_says_when_the_claim_is_limited(cli):
    _, plain, _ = cli("compile", "sqrt(x)", *ON, "--tol", "1e-3")
    _, clamped, _ = cli("compile", "sqrt(x*x-2*x*y+y*y)", *ON, "--on", "y=0:1", "--tol", "1e-3")

    assert "on the whole box" in plain
    assert "wherever the formula is defined" in clamped


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["x+*2", *ON], 2, "position 3"),
        (["sine(x)", *ON], 2, "unknown function sine"),
        (["x+y", *ON], 2, "y has no range"),
        (["x+y"], 2, "--on"),
        (["x", "--on", "x=1:0"], 2, "reversed"),
        (["x", "--on", "x=0:inf"], 2, "finite"),
        (["x", "--on", "x=0..1"], 2, "NAME=LO:HI"),
        (["x", "--on", "x=0:1", "--where", "x < 0.2 or x > 0.8"], 2, "`or`"),
        (["x"], 2, "no range is given; give one for each variable, as in --on x=0:1"),
        (["x*y", "--on", "x=0:1,y=0:1"], 2, "repeat the option"),
        (["x*y", "--on", "x=0:1 y=0:1"], 2, "repeat the option"),
        (["x", *ON, *ON], 2, "two ranges"),
        (["x", *ON, "--tol", "-1e-3"], 2, "positive"),
        (["x", *ON, "--tol", "small"], 2, "--tol"),
        (["1/(2*x-1)", *ON], 2, "undefined at x=0.5"),
        (["__import__('os').getpid()", *ON], 2, "unknown function"),
        (["x+" * 50_000 + "x", *ON], 2, "100,000"),
        (["(" * 201 + "x" + ")" * 201, *ON], 2, "200 levels"),
        (["x0", *(f"--on=x{i}=0:1" for i in range(1001))], 2, "1,000"),
        (["x^2", *ON, "--tol", "1e-9", "--dtype", "float32"], 1, "best possible"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_failure_is_one_line_and_harms_no_file(cli, tmp_path, arguments, status, cause):
    path = tmp_path / "f.onnx"
    path.write_text("earlier")
    tol = [] if "--tol" in arguments else ["--tol", "1e-3"]
    code, out, err = cli("compile", *tol, *arguments, "-o", path, "--json")

    assert (code, out, len(err.splitlines())) == (status, "", 1)
    assert cause in err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.long
def test_the_same_input_gives_the_same_file(tmp_path):
    box = ["--on=a=1:2", "--on=b=1:3", "--on=c=0:1"]
    for seed in "12":
        subprocess.run(
            [
                NETWRIGHT,
                "compile",
                "a*b*sin(c)/(a+b)+a*c",
                *box,
                "--tol=1e-5",
                "-o",
                tmp_path / seed,
            ],
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )

    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_help_loads_nothing_heavy():
    code = "import sys, netwright.cli; sys.exit('numpy' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("silence", [0.01, 60])
def test_progress_shows_on_a_terminal_once_the_work_is_slow(cli, monkeypatch, is_terminal, silence):
    def slow(*arguments, progress, **options):
        progress("one long step")
        time.sleep(0.2)
        return compile(*arguments, **options)

    compile = netwright.compile
    monkeypatch.setattr(netwright, "compile", slow)
    monkeypatch.setattr("netwright.progress._DELAY", silence)
    monkeypatch.setattr("netwright.progress._REDRAW", 0.02)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    status, out, err = cli("compile", "abs(x-0.5)", *ON, "--tol=1e-3", "--json")

    assert (status, json.loads(out)["evidence"]) == (0, "proved")
    if is_terminal and silence < 1:
        assert "one long step" in err
        assert not err.split("\r")[-2].strip()
    else:
        assert err == ""


def test_a_batch_prints_each_bound_with_its_conditions(cli, tmp_path):
    entry = {"name": "half", "formula": "abs(x)", "domain": {"x": [-1, 1]}, "where": "x >= -0.5"}
    (file := tmp_path / "list.json").write_text(json.dumps([entry]))
    status, out, _ = cli("compile", "--batch", file, "--tol=1e-3", "-o", tmp_path / "out")

    assert status == 0
    assert out.startswith("half: proved error <= ")
    assert ", where x >= -0.5, depth" in out


def test_onnx_is_not_written_under_the_name_of_an_export(cli, tmp_path):
    status, _, err = cli("compile", "x", *ON, "--tol=1e-3", "-o", tmp_path / "f.C")

    assert (status, [*tmp_path.iterdir()]) == (2, [])
    assert "netwright export f.onnx -o" in err


def test_commands_that_repeat_a_claim_name_its_limit(cli, tmp_path):
    file = tmp_path / "sinc.onnx"
    cli("compile", "sin(x)/x", "--on", "x=-1:1", "--tol", 0.01, "-o", file)

    for command in ("verify", "inspect"):
        assert "the limit is taken at x = 0" in cli(command, file)[1].splitlines()
    assert json.loads(cli("verify", file, "--json")[1])["singularities"] == ["x = 0"]
