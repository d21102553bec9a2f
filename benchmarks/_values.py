"""Awkward values, and one change to a JSON document."""

import math

INTEGERS = [0, 1, 2, 3, -1, -2, 7, 11, 64, 1000, 10**6, 2**31 - 1, -(2**31), 2**62]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-320, 1e-40, 1e38, 1e99, -1e99, 1e308, math.inf, math.nan]
TEXTS = ["", "x", "t", "1/0", "<f>", "\ud800", "../a", "step(x)", "x" * 300]
OTHERS = [None, True, [], {}, [[]], [0, 0], [1, 0], ["x"], 10**400]


def changed(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.93:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, copy, roll = chance.choice(keys), value.copy(), chance.random()
        if roll < 0.1:
            del copy[key]
        elif roll < 0.2 and isinstance(copy, list):
            copy.append(copy[key])
        elif roll < 0.25:
            copy[key] = copy[chance.choice(keys)]
        else:
            copy[key] = changed(copy[key], chance)
        return copy
    alike = {int: INTEGERS, float: FLOATS, str: TEXTS}.get(type(value))
    return chance.choice(alike if alike and chance.random() < 0.7 else INTEGERS + TEXTS + OTHERS)
