"""The published formulas as KANs, run in pykan, beside pykan's own `kanpiler`."""

import statistics
import time
import warnings
from collections import Counter

import numpy as np
import sympy
import torch
from _cases import conclude, exact_values, probing_points, published_formulas
from kan.compiler import kanpiler

import netwright

LEAST_COMPILED = 110


def error_in_pykan(model, case, points):
    with torch.no_grad():
        values = model(torch.tensor(points)).numpy()
    return float(abs(values[:, 0] - exact_values(case, points)).max())


def by_kanpiler(case, points):
    """How it fares in float64, and its nodes and layers."""
    symbols = {name: sympy.Symbol(name) for name in case["domain"]}
    known = {"arcsin": sympy.asin, "arccos": sympy.acos} | symbols
    try:
        model = kanpiler(list(symbols.values()), sympy.parse_expr(case["formula"], known))
        error = error_in_pykan(model, case, points)
    except Exception:
        return "raises an error", None
    if not error <= case["tol"]:
        return "silently wrong", None
    return "within the tolerance", (sum(model.width_in[1:-1]), model.depth)


def main():
    cases = published_formulas()
    torch.set_default_dtype(torch.float64)
    warnings.simplefilter("ignore")
    rows, outside, outcomes, sizes = [], [], Counter(), []
    for case in cases:
        points = probing_points(case["domain"], 500)
        outcome, size = by_kanpiler(case, points)
        outcomes[outcome] += 1
        start = time.process_time()
        try:
            kan = netwright.kan.compile(case["formula"], case["domain"], case["tol"])
        except netwright.UnreachableError as refusal:
            print(f"{case['name']:24} refused: {refusal}; kanpiler: {outcome}", flush=True)
            continue
        seconds, bound = time.process_time() - start, kan.certificate.error_bound
        share = error_in_pykan(kan.to_pykan(), case, points) / bound
        outside += [case["name"]] * (not (share <= 1 and bound <= case["tol"]))
        rows.append((len(kan.layers), sum(kan.width[1:-1]), kan.coefficients, seconds, share))
        sizes += [(*size, rows[-1][1], rows[-1][0])] if size else []
        print(f"{case['name']:24} {kan} {seconds:.1f} s; kanpiler: {outcome}", flush=True)

    names = "layers", "hidden nodes", "coefficients", "CPU seconds", "error in pykan / bound"
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        print(f"{name}: median {statistics.median(column):.4g}, largest {max(column):.4g}")
    print("kanpiler:", dict(outcomes))
    print(
        "where both are right, mean hidden nodes and layers: kanpiler {:.1f}, {:.1f}; "
        "netwright {:.1f}, {:.1f}".format(*np.mean(sizes, axis=0))
    )
    conclude(
        {
            f"{len(rows)} of {len(cases)} compile (at least {LEAST_COMPILED})": (
                len(rows) >= LEAST_COMPILED
            ),
            f"outside their bounds in pykan: {outside or 'none'}": not outside,
        }
    )


if __name__ == "__main__":
    main()
