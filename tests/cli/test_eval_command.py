import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from netwright import InputError
from netwright.cli.eval import command

NETWORK = str(Path(__file__).parents[1] / "data" / "version1.onnx")
CSV = f"size,third\n0.1,0.0\n0.25,{0.25 / 3!r}\n"


def run(*arguments, text="θ\n-0.1\n0.25\n"):
    arguments = [NETWORK, *map(str, arguments)]
    return CliRunner().invoke(command, arguments, input=text, catch_exceptions=False)


def test_prints_csv():
    result = run("-")
    assert (result.exit_code, result.stdout, result.stderr) == (0, CSV, "")


def test_reads_and_writes_files(tmp_path):
    points, output = tmp_path / "points.csv", tmp_path / "values.csv"
    points.write_text("-0.1\n0.25\n")
    assert run(points, "-o", output).stdout == ""
    assert output.read_text() == CSV
    assert json.loads(run(points, "-o", output, "--json").stdout)["file"] == str(output)


def test_json_and_the_warning_about_the_box():
    result = run("-", "--json", text="θ\n0\n-3\nnan\n")
    assert json.loads(result.stdout) == {
        "inputs": ["θ"],
        "outputs": ["size", "third"],
        "points": 3,
        "points_outside": 2,
        "error_bound": 1e-7 / 3,
        "evidence": "unchecked",
        "clamped": ["sqrt(θ^2)"],
        "values": [[0, 0], [3, 0], [None, None]],
    }
    assert "2 of 3 points lie outside" in result.stderr
    assert "point 2: θ = -3.0" in result.stderr


def test_says_when_headings_are_ignored(cli, tmp_path):
    (points := tmp_path / "points.csv").write_text("angle\n-0.1\n0.25\n")
    assert cli("eval", NETWORK, points) == (0, CSV, "note: columns go by position: 'angle' as θ\n")


def test_failures_harm_no_file(tmp_path):
    points, output = tmp_path / "points.csv", tmp_path / "values.csv"
    output.write_text("old")
    with pytest.raises(InputError, match=r"cannot read .*points\.csv"):
        run(points, "-o", output)
    points.write_text("θ\nabc\n")
    with pytest.raises(InputError, match=r"points\.csv: line 2, column 1"):
        run(points, "-o", output)
    with pytest.raises(InputError, match="also uses that file"):
        run(points, "-o", points)
    assert (output.read_text(), points.read_text()) == ("old", "θ\nabc\n")
