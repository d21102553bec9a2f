"""Compiled networks beside trained ones of equal units: python benchmarks/training.py

Three ReLU networks with as many units as the compiled one are each trained for 12,000 steps in
float64, by Adam and then L-BFGS: one of the compiled shape, one with two hidden layers and one with
a single layer. The best one's largest error on fresh samples is set against the proved bound.
"""

import math

from _cases import conclude

import netwright
from netwright.compiler.training import train

STEPS, TOLERANCE, TARGET = 12_000, 1e-9, 1000
CASES = {"x^2": (0, 1), "sin(x)": (0, math.pi), "exp(x)": (0, 1)}


def main() -> None:
    targets = {}
    for formula, span in CASES.items():
        network = netwright.compile(formula, {"x": span}, TOLERANCE)
        units, bound = network.units, network.certificate.error_bound
        shapes = [
            [len(layer.bias) for layer in network.layers[:-1]],
            [units // 2, units - units // 2],
            [units],
        ]
        errors = [train([formula], {"x": span}, widths, steps=STEPS).max_error for widths in shapes]
        print(
            f"{formula}: {units} units, proved {bound:.2e}; trained", *(f"{e:.2e}" for e in errors)
        )
        ratio = min(errors) / bound
        targets[f"{formula}: {ratio:,.0f}× less error (at least {TARGET:,})"] = ratio >= TARGET
    conclude(targets)


if __name__ == "__main__":
    main()
