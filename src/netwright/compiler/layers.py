"""Share a limit on depth among the gadgets of a plan."""

import math
from collections.abc import Mapping
from dataclasses import replace

from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.style import Style
from netwright.formula.expr import Expr


def allot_layers(
    plan: list[Gadget], errors: Mapping[Expr, float], style: Style, depth: int, *, even: bool
) -> tuple[dict[Expr, int], float] | None:
    """Layers for each gadget, with no path longer than `depth`, and the estimated units.

    Layers are taken from the longest paths where that costs least: in units or, if `even`, in a
    measure that keeps layers equally wide.
    """
    units: dict[Expr, list[float]] = {}
    for gadget in plan:
        error = 0.8 * errors.get(gadget.node, 1.0)
        natural = gadget.estimate(error, style).layers
        if natural == math.inf:
            return None
        styles = (replace(style, layers=count) for count in range(int(natural) + 1))
        units[gadget.node] = [gadget.estimate(error, each).units for each in styles]
    layers = {node: len(menu) - 1 for node, menu in units.items()}

    def cost(node: Expr, count: int) -> float:
        total = units[node][min(count, len(units[node]) - 1)] if count >= 0 else math.inf
        return total * (total / max(count, 1)) ** 2 if even else total

    while max((paths := _longest_paths(plan, layers)).values(), default=(0,))[0] > depth:
        longest = max(paths.values())[0]
        price, _, node = min(
            ((cost(node, layers[node] - 1) - cost(node, layers[node])) / count, node.key, node)
            for node, (length, count) in paths.items()
            if length == longest and layers[node]
        )
        if not price < math.inf:
            return None
        layers[node] -= 1
    # Whatever is left over goes back, first to where it saves most, and then as room to spare.
    wanted = {g.node: len(units[g.node]) + 1 for g in plan if not g.is_affine}
    while takers := [n for n, most in wanted.items() if layers[n] < most and paths[n][0] < depth]:
        layers[
            max(takers, key=lambda n: (cost(n, layers[n]) - cost(n, layers[n] + 1), -layers[n]))
        ] += 1
        paths = _longest_paths(plan, layers)
    return layers, sum(menu[min(layers[node], len(menu) - 1)] for node, menu in units.items())


def _longest_paths(plan: list[Gadget], layers: Mapping[Expr, int]) -> dict[Expr, tuple[int, float]]:
    """For each node, the length of the longest paths through it, and how many there are."""

    def longest(options: list[tuple[int, float]]) -> tuple[int, float]:
        length = max(options, default=(0, 1.0))[0]
        return length, min(sum(count for each, count in options if each == length), 1e100) or 1.0

    below: dict[Expr, tuple[int, float]] = {}
    for gadget in plan:
        length, count = longest([below[arg] for arg in gadget.args if arg in below])
        below[gadget.node] = length + layers[gadget.node], count
    above: dict[Expr, list[tuple[int, float]]] = {}
    paths = {}
    for gadget in reversed(plan):
        length, count = longest(above.get(gadget.node, []))
        paths[gadget.node] = length + below[gadget.node][0], count * below[gadget.node][1]
        for arg in gadget.args:
            above.setdefault(arg, []).append((length + layers[gadget.node], count))
    return paths
