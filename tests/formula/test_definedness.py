import json
import re

import pytest

from netwright.errors import InputError, UndecidedError
from netwright.formula.box import make_box, parse_box
from netwright.formula.definedness import check_defined
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges


def check(text, box):
    box = parse_box(box.split()) if isinstance(box, str) else make_box(box)
    return check_defined(Formula.parse(text, box), Ranges(box))


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("sqrt(x^2 + y^2)", "x=-1:1 y=-1:1"),
        ("asin(x) + sqrt(1 - x^2) + acosh(1 + x^2)", "x=-1:1"),
        ("asin(x/3) + sqrt(1 - x^2/9)", "x=-3:3"),
        ("sqrt(sin(x))", "x=0:pi"),
        ("1/(x^2 - 2*x*y + y^2 + 0.1)", "x=0:1 y=0:1"),
        ("log(x^2 - x + 0.2501)", "x=0:1"),
        ("tan(x)", "x=-1.57:1.57"),
        ("log(1 - x)", "x=0:1-2^-53"),
        ("x^y", "x=0:1 y=0.5:2"),
        ("x^(1 - x)", "x=0:1"),
        ("x^n", "x=-1:1 n=3:3"),
        ("1/x^0", "x=-1:1"),
        ("log(x^2) + 1/(x*x*x)", "x=1e-200:1"),
        ("log(exp(x) + 2*exp(y)) + 1/2^x", "x=-2000:0 y=-2000:0"),
        ("1/(1 + x^2) + atan(x)", "x=-1.7e308:1.7e308"),
        ("sqrt(x^1073741823)", "x=0:1"),
        ("1/" + "abs(-2*x*" * 199 + "x" + ")" * 199, "x=1:1.001"),
    ],
    ids=lambda text: text[:40],
)
def test_proved_defined(text, box):
    assert check(text, box) == []


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("sqrt(x^2 - 2*x*y + y^2)", "x=0:1 y=0:1"),
        ("acos(sin(x)^2 + cos(x)^2)", "x=0:1"),
        ("sqrt(x - 0.3)", "x=0.3:1"),
    ],
)
def test_an_edge_that_is_only_touched_is_clamped(text, box):
    assert check(f"1 + {text}", box) == [text]


@pytest.mark.parametrize(
    ("text", "box", "where"),
    [
        ("log(x)", "x=0:1", 0),
        ("sqrt(x)", "x=-1e-30:1", -1e-30),
        ("x/x", "x=-1:2", 0),
        ("1/(x^2 - 2)", "x=0:3", 2**0.5),
        ("1/(x - 0.3)^2", "x=0:1", 0.3),
        ("1/(1 + cos(x))", "x=0:4", 3.14159265),
        ("log(abs(sin(x)))", "x=1:4", 3.14159265),
        ("1/(sin(x)^2 + sin(2*x)^2)", "x=1:4", 3.14159265),
        ("tan(x)", "x=0:2", 1.57079633),
        ("tan(x)", "x=0:pi/2", 1.57079633),
        ("log(sin(x))", "x=1:pi", 3.14159265),
        ("atanh(x)", "x=0:1", 1),
        ("asin(x)", "x=0:1.001", 1.001),
        ("x^(1/3)", "x=-1:1", -1),
        ("x^(x - 1)", "x=0:2", 0),
        ("1/x", "x=0:0", 0),
        ("sqrt((x - 0.37)^2 - 1e-12)", "x=0:1", 0.37),
    ],
)
def test_undefined_names_the_part_and_a_point(text, box, where):
    with pytest.raises(InputError, match=re.escape(f"{text} is undefined at x=")) as caught:
        check(f"1 + 0*({text})", box)
    assert float(re.search(r"x=([-+.e\d]+)", str(caught.value))[1]) == pytest.approx(where, 1e-5)


@pytest.mark.long
def test_an_overflow_is_not_taken_for_a_zero():
    try:
        assert check("1/(exp(x) - exp(2*x))", "x=1:2000") == []
    except UndecidedError:
        return


def test_a_verdict_that_rests_on_rounding_says_so():
    with pytest.raises(InputError, match="as far as float64 can tell"):
        check("log(1 - tanh(x))", "x=0:30")


def test_a_zero_among_many_variables_is_found_and_told_briefly():
    box = {f"x{k}": (-1, 2) for k in range(300)}
    with pytest.raises(InputError, match=r"at x0=0, x1=0, .* and 276 more"):
        check(f"log({'+'.join(f'{name}^2' for name in box)})", box)


def test_published_formulas(shared):
    for case in json.loads((shared / "cases/formulas.json").read_text()):
        check(case["formula"], case["domain"])
    for case in json.loads((shared / "cases/formulas_singular.json").read_text()):
        with pytest.raises(InputError, match="undefined at"):
            check(case["formula"], case["domain"])
