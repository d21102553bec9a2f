"""Every command that reads a table gets the same numbers from it, or the same refusal."""

import numpy as np
import pandas as pd
import pytest
from test_fit_command import workbook

from netwright import InputError
from netwright.formats.tables.columns import read_curve, read_data_set
from netwright.formats.tables.reader import read_table
from netwright.rom.snapshots.reading import read_params
from netwright.rom.snapshots.reading.side_files import read_parameters

ROWS = [[0.5, 2.0], [1.5, -3.0], [4.0, 7.25], [9.0, 1.0]]
FRAME = pd.DataFrame(ROWS, columns=["x", "y"])
BODY = FRAME.to_csv(index=False, header=False)
LABELLED = FRAME.set_axis(list("ABCD")).rename_axis("run").to_csv()


def curve(path, *names):
    table = read_curve(path.read_bytes(), *names)
    return np.c_[table.x, table.y]


def data_set(path, **options):
    table = read_data_set(path.read_bytes(), **options)
    return np.c_[table.x, table.y]


READERS = {
    "eval by name": lambda path: read_table(path.read_bytes(), ["x", "y"]),
    "eval by position": lambda path: read_table(path.read_bytes(), ["p", "q"]),
    "fit": curve,
    "fit by name": lambda path: curve(path, "x", "y"),
    "landscape check": data_set,
    "landscape descend": lambda path: data_set(path, target=["y"], expected=["p"]),
    "predict by name": lambda path: read_params(path, 2, ("x", "y")),
    "predict by position": lambda path: read_params(path, 2, None),
    "parameters": lambda path: np.column_stack([*read_parameters(str(path), alone=True).values()]),
}


def from_r(sep=" ", names="1234", header='"x" "y"', decimal="."):
    """As `write.table` writes: row names are quoted, and have no heading."""
    rows = (f'"{name}" {x:g} {y:g}' for name, (x, y) in zip(names, ROWS, strict=True))
    return "\n".join([header, *rows, ""]).replace(" ", sep).replace(".", decimal)


SAVED = {
    "write.table": from_r(),
    "write.table with tabs": from_r("\t"),
    "write.table with commas": from_r(","),
    "write.table of a subset": from_r(names=["17", "3", "40", "41"]),
    "write.table with names": from_r(names="abcd"),
    "write.table unquoted": from_r("\t").replace('"', ""),
    "write.csv": from_r(",", header='"" "x" "y"'),
    "write.csv2": from_r(";", header='"" "x" "y"', decimal=","),
    "index": FRAME.to_csv(),
    "index_label=False": FRAME.to_csv(index_label=False),
    "index_label=False, sorted": FRAME.set_axis([2, 0, 3, 1]).to_csv(index_label=False),
    "index_label=False, names": FRAME.set_axis(list("abcd")).to_csv(index_label=False),
    "index_label=False, title": "Run 7\n\n" + FRAME.to_csv(index_label=False, sep="\t"),
    "index_label=False, trailing": FRAME.to_csv(index_label=False).replace("\n", ",\n"),
    "index_label=False, text": FRAME.assign(note="ok").to_csv(index_label=False),
    "read and saved again": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "printed": FRAME.to_string(),
    "labels": LABELLED,
    "labels like summaries": FRAME.set_axis(["min", "low", "high", "max"]).to_csv(),
    "a rating": FRAME.assign(rating=["good", "average", "poor", "good"]).to_csv(index=False),
    "a column of one statistic": FRAME.assign(kind="mean").to_csv(index=False),
    "markdown": "| x | y |\n|--:|:--|\n" + "".join(f"| {x} | {y} |\n" for x, y in ROWS),
    **{
        f"units {units}": f"x,y\n{units}\n{BODY}"
        for units in ["s,m", "-,-", "—,°C", "[s],[1]", "1/s,kg/m^3", "metres,litres", ",%", "m,n/a"]
    },
    "units and labels": LABELLED.replace("\n", "\n,s,m\n", 1),
    "units between blanks": f"x,y\nm/s,kPa\n{BODY}".replace(",", " "),
}
REFUSED = {
    **{
        label: (f"{LABELLED}{label},15,7.25\n", "line 6 is headed")
        for label in ["Total", "TOTAL:", "Grand total", "Mean", "Std. dev.", "Sum of all", "Summe"]
    },
    "total of one column": (LABELLED + "Total,,7.25\n", "line 6 is headed"),
    "total first": (LABELLED.replace("\n", "\nTotal,15,7.25\n", 1), "line 2 is headed"),
    "subtotal": (LABELLED.replace("C,", "Subtotal,2,-1\nC,"), "line 4 is headed"),
    "total on the right": (FRAME.assign(n=["", "", "", "total"]).to_csv(), "line 5 is headed"),
    "total under an index": (FRAME.to_csv() + "Total,15,7.25\n", "line 6.*'Total'"),
    "total under row names": (from_r() + '"Total" 15 7.25\n', "line 6.*'Total'"),
    "total in a column of numbers": (f"x,y\n{BODY}Total,7.25\n", "line 6.*'Total'"),
    "total in another language": (LABELLED + "Razem,15,7.25\n", "line 6 holds the sum"),
    "total without a label": (LABELLED + ",15,7.25\n", "line 6 holds the sum"),
    "mean in another language": (FRAME.to_csv() + "Snitt,3.75,1.8125\n", "line 6.*(mean|Snitt)"),
    "total of numbers alone": (f"x,y\n{BODY}15,7.25\n", "line 6 holds the sum"),
    "mean of numbers alone": (f"x,y\n{BODY}\n3.75,1.8125\n", "line 7 holds the mean"),
    "total, then mean": (f"x,y\n{BODY}15,7.25\n3.75,1.8125\n", "line 6 holds the sum"),
    "max": (LABELLED + "Max,9,7.25\n", "line 6 holds the largest"),
    "min and max": (LABELLED + "Max,9,7.25\nMin,0.5,-3\n", "line 7 holds the least"),
    "describe": (FRAME.describe().to_csv(), "line 3 is headed 'mean'"),
    "index or data": (FRAME.set_axis([5, 7, 8, 9]).to_csv(index_label=False), "heading fewer"),
    "shifted by a spreadsheet": (from_r(",", header="x y ").replace('"', ""), "heading fewer"),
    "missing first value": (f"n/a,2\n{BODY}", "line 1, column 1|no column '[xy]'"),
    "missing values": (f"x,y\nn/a,n/a\n{BODY}", "line 2, column 1"),
    "bad numbers": (f"x,y\n5%,3 kg\n{BODY}", "line 2, column 1"),
    "dashes beside a label": (LABELLED.replace("\n", "\nfirst,-,-\n", 1), "line 2, column 2"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_every_reader_gets_the_same_numbers(text, tmp_path):
    (path := tmp_path / "a.csv").write_text(text, encoding="utf-8")

    assert {name: read(path).tolist() for name, read in READERS.items()} == dict.fromkeys(
        READERS, ROWS
    )


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_every_reader_names_the_same_cause(text, cause, tmp_path):
    (path := tmp_path / "a.csv").write_text(text, encoding="utf-8")

    for read in READERS.values():
        with pytest.raises(InputError, match=cause):
            read(path)


def read(text, names="xy", **options):
    return read_table(text.encode(), list(names), **options).tolist()


def test_a_summary_in_a_workbook():
    data = workbook(Runs=[["run", "x", "y"], ["A", 1, 2], ["B", 3, 4], [], ["Total", 4, 6]])

    with pytest.raises(InputError, match="line 5 is headed 'Total'"):
        read_table(data, "xy")


def test_unquoted_row_names_between_blanks():
    text = from_r().replace('"', "")

    assert read(text) == read(text, "pq") == ROWS
    with pytest.raises(InputError, match="one heading fewer"):  # "x y" might be a title
        read_data_set(text.encode())


def test_row_names_without_a_header():
    assert read(from_r(header="")) == ROWS
    with pytest.raises(InputError, match="row labels aside"):
        read(from_r(header=""), "xyz")


@pytest.mark.parametrize("options", [{}, {"index_label": False}])
def test_an_index_never_stands_in_for_a_missing_column(options):
    with pytest.raises(InputError, match="row labels aside"):
        read(FRAME.to_csv(**options), "pqr")
    with pytest.raises(InputError, match="row labels aside"):
        read_curve(FRAME[["y"]].to_csv(**options).encode())


def test_an_index_of_measured_values_is_a_column():
    text = FRAME.set_index("x").rename_axis(None).to_csv()

    assert read_curve(text.encode()).x.tolist() == FRAME.x.tolist()


def test_the_numbers_that_pandas_gives_to_columns_are_no_point():
    unnamed = pd.DataFrame(ROWS)

    assert read(unnamed.to_csv()) == read(unnamed.to_csv(index_label=False)) == ROWS
    with pytest.raises(InputError, match="line 1 may be a row of data"):
        read(unnamed.to_csv(index=False))
    assert read("0,1\n1,2.5\n2,3.5\n3,4.5\n")[0] == [0, 1]


@pytest.mark.parametrize(
    "values",
    [[[0.0], [0.5], [1.0]], [[-1.0], [0.0], [1.0]], [[2 / 3], [1 / 3]], [[0.5, 1.0]], [[1 / 3, 2]]],
)
def test_those_numbers_above_one_column_or_a_tiny_table(values):
    frame, names = pd.DataFrame(values, dtype=float), "xy"[: len(values[0])]

    with pytest.raises(InputError, match="line 1 may be a row of data"):
        read(frame.to_csv(index=False), names)
    assert read(frame.set_axis([*names], axis=1).to_csv(index=False), names) == values


@pytest.mark.parametrize(
    "text",
    [
        "0 0.5 1.0",
        "0 0.5 -0.3 1.7",
        "0 0.3333333333333333 0.6666666666666666",
        "0,1 0.5,2.0",
        "1 2 3 4 10",
        "0.1 0.2 0.3 0.4 1",
        " ".join(str(2.0**k) for k in range(-40, 1)),
        "0,0 1,0 0,1 1,1",
        "0,0 1,2.513 2,5.026 3,7.539",
        "0.137,2.51 0.291,2.51 0.137,3.87 0.291,3.87 0.214,3.19",
        "0,0 1,0 0,1 0.333333,0.333333",
        "1.001 1.237 1.763 1.999 1.5",
        "1e308 1e308 1e308 1e308",
        "5e-324 1e-323 2e-323 3.5e-323",
        "1 inf 2 3 0",
    ],
)
def test_ordinary_points_are_neither_a_header_nor_a_summary(text):
    rows = [[*map(float, row.split(","))] for row in text.split()]

    assert read(text.replace(" ", "\n"), "xy"[: len(rows[0])]) == rows


@pytest.mark.parametrize("width", [1, 2, 5])
def test_measurements_are_told_from_their_rounded_summaries(width):
    random, names = np.random.default_rng(0), "abcde"[:width]
    for _ in range(30):
        frame = pd.DataFrame(random.gamma(2, 50, (12, width)).round(3), columns=[*names])
        text = frame.to_csv(index=False)

        assert read(text, names) == frame.to_numpy().tolist()
        with pytest.raises(InputError, match="line 14 holds the sum"):
            read(text + ",".join(map(str, frame.sum())), names)
        with pytest.raises(InputError, match="line 14 holds the mean"):
            read(text + ",".join(map(str, frame.mean().round(3))), names)


def test_one_column_with_row_names():
    assert read("x\n0,0.5\n1,1.5\n", "x") == read('"x"\n"1",0.5\n"2",1.5\n', "x") == [[0.5], [1.5]]
    assert read('"x"\n"1",5\n"2",7\n', "x") == read('"a"\n"1" 5\n"2" 7\n', "x") == [[5], [7]]
    either = "x\n0,5\n1,7\n2,9\n"
    assert read(either, "x", decimal=".") == [[5], [7], [9]]
    assert read(either, "x", decimal=",") == [[0.5], [1.7], [2.9]]
    with pytest.raises(InputError, match="`decimal="):
        read(either, "x")


@pytest.mark.parametrize("title", ["Pump", "Pump data", "Pump 7", "Test at 50 Hz in 2024"])
@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_title_does_not_make_a_counting_column_the_row_names(title, delimiter):
    text = f"{title}\n" + "1,5,2\n2,7,3\n3,9,5\n".replace(",", delimiter)

    assert read(text, "xyz") == [[1, 5, 2], [2, 7, 3], [3, 9, 5]]


@pytest.mark.parametrize("cell", ["(0.5)", "0.5-", "5%", "$5", "0.5 m", "1.2.3", "n/a", "#N/A"])
def test_a_bad_first_row_is_no_header(cell):
    for text, names in [(f"{cell}\n1\n2\n", "x"), (f"{cell},{cell}\n1,2\n3,4\n", "xy")]:
        with pytest.raises(InputError, match="line 1"):
            read(text, names)


def test_one_column_skips_only_a_known_unit():
    assert read("x\nm/s\n1\n2\n", "x") == read("a\n-\n1\n2\n", "x") == [[1], [2]]
    with pytest.raises(InputError, match=r"line 2.*'oops'"):
        read("x\noops\n1\n2\n", "x")


def test_units_do_not_become_the_names():
    assert read_curve(f"Pump,test\n\ntime,height\ns,m\n{BODY}".encode()).names == ("time", "height")
