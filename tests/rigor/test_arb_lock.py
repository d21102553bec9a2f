"""Arb's precision is one global. `make lint` keeps `flint.ctx` out of all but rigor/balls.py."""

import threading
from dataclasses import replace
from fractions import Fraction

from flint import arb

from netwright.checker import intervals
from netwright.formula.expr import variable
from netwright.formula.operators import OPERATORS
from netwright.formula.parser import parse_all
from netwright.verify.line import formula as line_formula


def is_free():
    """Whether another thread could set the precision now."""
    answers = []

    def try_lock():
        answers.append(intervals._precision.acquire(blocking=False))
        if answers[0]:
            intervals._precision.release()

    thread = threading.Thread(target=try_lock)
    thread.start()
    thread.join()
    return answers[0]


def test_a_linear_formula_is_read_under_the_lock(monkeypatch):
    seen = []

    def watched_pi():
        seen.append(is_free())
        return arb.pi()

    monkeypatch.setitem(OPERATORS, "pi", replace(OPERATORS["pi"], ball=watched_pi))
    (formula,) = parse_all(["pi*x"], {"x": (0, 1)})

    _, error = line_formula.linear_chain(formula.root, variable("x"), 1.0)

    assert seen == [False]
    assert 0 < error < Fraction(1, 2**150)
    assert is_free()
