"""Compiled networks beside trained ones of equal units: python benchmarks/training.py

Three ReLU networks with as many units as the compiled one are each trained for 20 s in float64,
half with Adam and half with L-BFGS: one of the compiled shape, one with two hidden layers and one
with a single layer. The best one's largest error on a grid is set against the proved bound.
"""

import math
import time
from itertools import pairwise

import numpy as np
import torch
from _cases import conclude

import netwright

SECONDS, TOLERANCE, TARGET = 20.0, 1e-9, 1000
CASES = {
    "x^2": (np.square, (0, 1)),
    "sin(x)": (np.sin, (0, math.pi)),
    "exp(x)": (np.exp, (0, 1)),
}


def trained_error(function, span: tuple[float, float], widths: list[int]) -> float:
    def data(count: int) -> tuple[torch.Tensor, torch.Tensor]:
        x = np.linspace(*span, count)[:, None]
        return torch.tensor(np.interp(x, span, (-1, 1))), torch.tensor(function(x))

    torch.manual_seed(0)
    layers = []
    for inputs, outputs in pairwise([1, *widths, 1]):
        layers += [torch.nn.Linear(inputs, outputs, dtype=torch.float64), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers[:-1])
    x, y = data(1024)

    def loss() -> torch.Tensor:
        model.zero_grad()
        value = 1e6 * ((model(x) - y) ** 2).mean()  # scaled past L-BFGS's absolute thresholds
        value.backward()
        return value

    adam = torch.optim.Adam(model.parameters())
    lbfgs = torch.optim.LBFGS(
        model.parameters(), tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
    )
    start = time.perf_counter()
    while (share := (time.perf_counter() - start) / SECONDS) < 1:
        adam.param_groups[0]["lr"] = 1e-2 * 1e-4**share
        (adam if share < 0.5 else lbfgs).step(loss)
    x, y = data(100_001)
    return (model(x) - y).abs().max().item()


def main() -> None:
    torch.set_num_threads(1)  # faster than two, on networks this small
    targets = {}
    for formula, (function, span) in CASES.items():
        network = netwright.compile(formula, {"x": span}, TOLERANCE)
        units, bound = network.units, network.certificate.error_bound
        shapes = [
            [len(layer.bias) for layer in network.layers[:-1]],
            [units // 2, units - units // 2],
            [units],
        ]
        errors = [trained_error(function, span, widths) for widths in shapes]
        print(
            f"{formula}: {units} units, proved {bound:.2e}; trained", *(f"{e:.2e}" for e in errors)
        )
        ratio = min(errors) / bound
        targets[f"{formula}: {ratio:,.0f}× less error (at least {TARGET:,})"] = ratio >= TARGET
    conclude(targets)


if __name__ == "__main__":
    main()
