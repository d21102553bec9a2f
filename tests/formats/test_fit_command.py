import io
import json

import numpy as np
import openpyxl
import pytest

import netwright
from netwright import InputError
from netwright.formats.tables.columns import read_curve
from netwright.formats.tables.reader import read_table

X, Y = [0.0, 1250.5, 2.0], [1.5, -2.0, 3.25]


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():  # after the empty one that a new workbook has
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("text", "names", "lines"),
    [
        ("flow,head\n0,1.5\n1250.5,-2\n2,3.25", ("flow", "head"), [2, 3, 4]),
        ("Pump 7 at 50 Hz\n\nQ (l/s);H [m]\n0;1,5\n;\n1.250,5;-2\n2;3,25", ("Q", "H"), [4, 6, 7]),
        ("Run;7\nQ;H\n[l/s];[m]\n0;1,5\n\n1250,5;-2\n2;3,25\n", ("Q", "H"), [4, 6, 7]),
        ("Pump 7\n0 1.5\n1250.5 -2\n# checked\n2 3.25", ("x", "output"), [2, 3, 5]),
        ("Q,H\n-,m\n0,1.5\n1250.5,-2\n2,3.25", ("Q", "H"), [3, 4, 5]),
        ("y,x\n1.5,0\n-2,1250.5\n3.25,2", ("x", "y"), [2, 3, 4]),
        (',t,v,note\n0,0,1.5,a\n1,"1,250.5",-2,\n2,2,3.25,b', ("t", "v"), [2, 3, 4]),
    ],
)
def test_two_columns_need_no_names(text, names, lines):
    table = read_curve(text.encode())

    assert (table.x.tolist(), table.y.tolist()) == (X, Y)
    assert (table.names, table.lines().tolist()) == (names, lines)


@pytest.mark.parametrize(("x", "y"), [("flow", "HEAD"), ("3", "1"), ("Flow (l/s)", "1")])
def test_columns_by_heading_or_number(x, y):
    table = read_curve(
        "head （m）,rpm,Flow (l/s)\nm,,-\n1.5,9,0\n-2,,1250.5\n3.25,9,2".encode(), x, y
    )

    assert (table.x.tolist(), table.y.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("a,b,c\n1,2,3", (), "`x` and `y`; the headings are 'a', 'b', 'c'"),
        ("a,b\n1,2", ("p", "q"), "no column 'p'"),
        ("a,b\n1,2", ("a", "1"), "both name column 1"),
        ("a,b\n1,oops\n2,3\n4,5", (), "line 2, column 2"),
        ("1,oops\n2,3\n4,5", (), "line 1, column 2"),
        ("a,b\n1,2\n\n2,nan", (), "line 4, column 2"),
        ("run,a,b\nA,1,2\nB,2,3\nTotal,3,5", ("a", "b"), "line 4 is headed 'Total'"),
        ("", (), "no rows"),
        ("PK\x03\x04 cut short", (), "nor a workbook"),
    ],
)
def test_refusals_name_the_cause(text, columns, message):
    with pytest.raises(InputError, match=message):
        read_curve(text.encode(), *columns)


def test_workbooks():
    rows = [
        [],
        ["Pump 7"],
        [None, "Flow\n(l/s)", "head"],
        [],
        *([None, *p] for p in zip(X, Y, strict=True)),
    ]
    other = [["a", "b"], [1.234, "2,5"]]
    data = workbook(Notes=[["nothing here"]], Pump=rows, Other=other)

    assert read_curve(data, "flow", "head").lines().tolist() == [5, 6, 7]
    assert read_curve(data, sheet="pump").y.tolist() == Y
    assert read_table(data, ["head", "flow"]).T.tolist() == [Y, X]
    assert read_table(data, "ab", decimal=",").tolist() == [[1.234, 2.5]]
    with pytest.raises(InputError, match=r"'Pump', 'Other'; choose one with `sheet`"):
        read_curve(data)
    with pytest.raises(InputError, match="no sheet 'Fan'"):
        read_curve(data, sheet="Fan")
    with pytest.raises(InputError, match="choose one with `sheet`"):
        read_table(data, "uv")


def test_whole_numbers_in_a_workbook_suit_either_decimal_mark():
    data = workbook(Pump=[["x", "y"], [0, "1,5"], [3, "2,25"]])
    assert read_table(data, "xy").tolist() == [[0, 1.5], [3, 2.25]]


def test_a_cell_in_the_far_corner_of_a_sheet_is_named_as_the_cause():
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(stream)
    with pytest.raises(InputError, match=r"Cell limit exceeded.*cells far from the table"):
        read_curve(stream.getvalue())


def test_from_a_table_to_a_network_and_a_plot(cli, tmp_path):
    data, file, plot = tmp_path / "pump.csv", tmp_path / "f.onnx", tmp_path / "f.png"
    flow = np.linspace(0, 4, 41)
    head = 20 - flow**2
    np.savetxt(data, np.c_[flow, head], delimiter=";", header="flow;head ($\\oops$)", comments="")

    status, out, err = cli("fit", data, "--tol", 0.05, "-o", file, "--plot", plot, "--json")

    facts, network = json.loads(out), netwright.load(file)
    assert (status, err) == (0, "")
    assert facts["pieces"] == network.units == len(facts["breakpoints"]) - 1 == 7
    assert abs(network(flow)[:, 0] - head).max() <= facts["max_error"] <= 0.05
    assert (network.inputs, network.outputs) == (("flow",), ("head",))
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert cli("verify", file)[0] == 2  # rows are no formula, so nothing is proved
    assert "6 pieces: the least error" in cli("fit", data, "--pieces", 6)[1]


def test_rows_that_no_function_passes_are_named_by_line(cli, tmp_path):
    (data := tmp_path / "d.csv").write_text("Test\n\nx;y\n1;2,5\n0;0\n\n1;2\n1;2,2\n0;0,1\n")

    status, out, err = cli("fit", data, "--tol", 0.1, "-o", tmp_path / "f.onnx")

    assert (status, out) == (1, "")
    assert "lines 4 and 7:" in err
    assert not (tmp_path / "f.onnx").exists()
    assert cli("fit", data, "--tol", err.split()[-1].rstrip("."))[0] == 0


@pytest.mark.parametrize("goal", [("--tol", 1e-9), ("--pieces", 3), ("--pieces", 9)])
def test_no_corner_is_invented_between_rows(cli, tmp_path, goal):
    (data := tmp_path / "d.csv").write_text("x,y\n0,0\n25,31\n70,90\n110,181\n")

    status, _, err = cli("fit", data, *goal, "-o", tmp_path / "f.onnx")

    assert (status, err) == (0, "")
    assert netwright.load(tmp_path / "f.onnx")([50]) == pytest.approx(31 + 59 * 25 / 45, abs=1e-9)


def test_the_table_is_not_overwritten(cli, tmp_path):
    (data := tmp_path / "d.csv").write_text("x,y\n0,0\n1,1\n")

    assert cli("fit", data, "--tol", 0.01, "-o", data)[0] == 2
