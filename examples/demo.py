"""Check the network of `make demo`, by samples and by its proof: python examples/demo.py FILE"""

import sys

import numpy as np

import netwright

network = netwright.load(sys.argv[1])
x, y = np.random.default_rng(0).uniform([-2, 0], [2, np.pi], (1_000_000, 2)).T
values = network(np.column_stack([x, y]))[:, 0]
exact = np.exp(-(x**2) / 2) * np.sin(3 * y)

print(f"\n{'x':>8} {'y':>8} {'network':>13} {'formula':>13}")
for row in zip(x[:5], y[:5], values, exact, strict=False):
    print("{:8.4f} {:8.4f} {:13.9f} {:13.9f}".format(*row))
print(f"\nlargest error at {len(x):,} random points: {abs(values - exact).max()}")
claim = netwright.checker.check(sys.argv[1])  # replays the proof in the file
print(f"bound at every point, from the checker:   {claim.error_bounds[0]}")
