import csv

import numpy as np
import pytest
from test_fit_command import workbook

from netwright import InputError
from netwright.formats.tables.columns import read_sheet
from netwright.formats.tables.reader import csv_chunks, read_table

EXPECTED = [[0.5, -2], [1250.25, 3]]


def read(text, names="xy", **options):
    return read_table(text.encode(), list(names), **options).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0.5,-2\n1250.25,3\n",
        "y,label,x\r\n-2,first run,0.5\r\n3,,1250.25",
        "x,y\r0.5,-2\r1250.25,3\r",
        "0.5,-2\n1250.25,3\n",
        "a,b\n0.5,-2\n1250.25,3\n",
        ",a,b\n0,0.5,-2\n1,1250.25,3\n",
        "one,0.5,-2,\ntwo,1250.25,3,\n",
        " Y , X \n-2, 0.5\n3 ,1250.25\n",
        '"y (m)","x [s]"\n"-2","0.5"\n"3","1,250.25"\n',
        "x,y\n[s],-\n0.5,-2\n1250.25,3\n",
        "sep=;\nx;y\n0,5;\u22122\n1.250,25;3\n",
        "0,5;-2\n1 250,25;3\n",
        'x,y\n"0,5",-2\n"1250,25",3\n',
        "y\tx\n-2\t0,5\n3\t1250,25\n",
        "0,5 -2\n1250,25 3\n",
        "# y x\n  -2   5.0D-01\n# a remark\n   3   1250.25\n",
        "Values of x and y\ny (m) x (s)\n-2 0.5\n3 1250.25\n",
        "Run,7\nof 3 May, 2020\n\nx,y\n\n0.5,-2\n,\n1250.25,3\n\n",
        "Values of x and y\n0.5,-2\n1250.25,3\n",
        'x,y,note\n0.5,-2,"two\nlines"\n1250.25,3\n',
        "```csv\nx,y\n0.5,-2\n1250.25,3\n```\n",
    ],
)
def test_tables_as_people_save_them(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    data = "y,T (°C),x\n-2,1,0.5\n3,1,1250.25\n".encode(encoding)
    assert read_table(data, ["x", "y"]).tolist() == EXPECTED


def test_one_column():
    assert read("x\n0,5\n2\n", "x") == read("0.5\n2\n", "x") == [[0.5], [2]]
    assert read("t,x\n0,5\n", "x") == [[5]]


def test_names_that_differ_in_case_only():
    assert read("X,x\n1,2\n", "xX") == [[2, 1]]
    assert read("X,x\n1,2\n", "x") == [[2]]
    with pytest.raises(InputError, match="names X but not x"):
        read("X,z\n1,2\n", "xX")


def test_a_header_alone_is_an_empty_table():
    assert read_table(b"x,y\n", ["x", "y"]).shape == (0, 2)


def test_three_digits_after_the_mark():
    assert read("x;y\n1,234;2\n") == read("x,y\n1.234,2\n") == [[1.234, 2]]
    assert read("x\ty\tz\n1,234\t2\t0,5\n") == [[1.234, 2]]
    assert read("x\ty\n1,234\t2\n", decimal=",") == [[1.234, 2]]
    assert read("x\ty\n1,234\t2\n", decimal=".") == [[1234, 2]]
    assert read("x\ty\n1.234\t2\n", decimal=",") == [[1234, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("PK\3\4\0\0", "not a text table"),
        ("x,z\n1,2\n", "line 1 names x but not y"),
        ("x,y,x\n1,2,3\n", "columns 1 and 3 both match the input x"),
        ("pos_y,pos_x\n1,2\n", "another order"),
        ("1,2,3\n", r"3 column\(s\) of numbers are left for 2"),
        ("1\n2\n", r"1 column\(s\) of numbers are left for 2"),
        ("title\nx,y\n\n1,2\n3,abc\n", r"line 5, column 2 \(y\): 'abc' is not a number"),
        ("x,y\n#N/A,#N/A\n1,2\n", "line 2, column 1"),
        ("x,y\n(1),(2)\n1,2\n", "line 2, column 1"),
        ("oops,2\n3,4\n", "line 1, column 1"),
        ("x,y\n1_0,2\n", "not a number"),
        ("x,y\n1,\n", "column 2 .*empty"),
        ("x,y\n1,2\n3\n", "line 3, column 2"),
        ("x,y\n0,5,1,5\n", r"line 2 has 4 cell"),
        ("x z y w\n1 2 3 4\n1 3 4\n", r"line 3 has 3 cell"),
        ("y,x\n1;2\n", "line 2"),
        ("x;y\n0,5;1\n0.5;1\n", "line 3.*decimal point"),
        ("x;y;z\n1.234;1;0,5\n", "decimals or thousands"),
        ("x\ty\n1,234\t2\n", "line 2.*`decimal="),
        ('x,y,note\n1,2,"open\n3,4,b\n', "line 2.*quotation mark"),
    ],
)
def test_doubt_is_reported_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_bad_cell_far_down_names_its_line():
    with pytest.raises(InputError, match="line 5002, column 1"):
        read("x,y\n" + "1,2\n" * 5000 + "?,2\n")


@pytest.mark.parametrize("style", [{}, str.maketrans(",.", ";,")])
def test_written_values_read_back_exactly(style):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 2)) * 10.0 ** rng.integers(-300, 300, (5000, 2))
    text = b"".join(csv_chunks(["x", "y"], values)).decode().translate(style)
    assert read(text) == values.tolist()


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "-x^2", " @a", "max(x, y)", "a;=b"]
    (header,) = csv_chunks(names, np.empty((0, 5)))
    assert next(csv.reader([header.decode()])) == ["'=1+1", "'-x^2", "' @a", "max(x, y)", "a;=b"]
    assert b'"a;=b"' in header


@pytest.mark.parametrize("missing", ["n/a", "#DIV/0!", "#N/A", "about 0.1", "(0.5)", "0.5-", "5%"])
def test_a_missing_first_value_of_one_column_is_no_header(missing):
    with pytest.raises(InputError, match=r"line 2, column 1 \(t\).*not a number"):
        read_sheet(f"t\n{missing}\n0.25\n0.5\n".encode())


def test_a_gap_in_one_column_does_not_move_the_values_below_it():
    assert read('Title\n""\nx\n1\n\n2\n""\n', "x") == [[1], [2]]
    for text in ('x\n1\n""\n2\n', 'Title\nx\n""\n2\n', '0\n1\n""\n2\n'):
        with pytest.raises(InputError, match=r"line 3, column 1.*empty"):
            read(text, "x")


def test_a_blank_row_in_a_workbook_of_one_column_is_no_gap():
    data = workbook(points=[["x"], [1], [None], [2]])
    assert read_table(data, ["x"]).tolist() == [[1], [2]]


def test_a_reader_without_options_names_none():
    with pytest.raises(InputError, match=r"line 2: .*thousands; write decimal points[^-]*$"):
        read_sheet(b"x\ty\n1,234\t2\n")
