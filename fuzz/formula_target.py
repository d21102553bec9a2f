"""Formula text, as far as its first enclosure, and as the ends of a range."""

import random

import atheris

from netwright.formula.box import parse_box
from netwright.formula.evaluate import enclose
from netwright.formula.parser import Formula, deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.spellings import SPELLINGS

OPTIONS = ["-max_len=600", "-len_control=20"]
BOX = {"x": (-1.0, 2.0), "y": (0.0, 1e3), "z": (3.0, 3.0)}
PIECES = [
    *(f"{name}(x)" for name in SPELLINGS),
    *(f"{name}(" for name in SPELLINGS),
    *"+-*/^(),.e xyzπ²⁻−×",
    *("0", "1e308", "1e-320", "9^9^9", "(0-1)", "0.5", "**", "pi", ",y)", "9" * 40, "^-", "/0"),
]


def seeds(_):
    return [text.encode() for text in ("exp(-x^2/2)*sin(3*y)", "max(x,y,2)/z²", "2**-3+pi")]


def mutate(data, most, seed):
    chance = random.Random(seed)
    if chance.random() < 0.4:
        return atheris.Mutate(data, most)
    start = chance.randint(0, len(data))
    piece = chance.choice(PIECES).encode() * chance.choice([1, 1, 1, 1, 2, 50])
    return (data[:start] + piece + data[start + chance.choice([0, 0, 1, 3]) :])[:most]


def read(data, _):
    text = data.decode(errors="surrogateescape")  # as a command line gives it
    root = Formula.parse(text, BOX).root
    ranges = Ranges(BOX)
    with deep_recursion():
        ranges.samples(root)
        enclose(root, {v: ranges.of(v) for v in ranges.variables})
    if not root.variables:
        parse_box([f"x=0:{text}"])
