"""The shortest gradient that GD and SGD have met, beside what the step bound promises.

python examples/step_bound.py figure.png [--small]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright.landscape import gradient_descent, random_network, step_bound

STEPS = 100 if "--small" in sys.argv else 10_000

random = np.random.default_rng(0)
x = random.standard_normal((200, 4))
y = np.sin(x[:, 0] + x[:, 1]) + 0.2 * random.standard_normal(200)
network = random_network(4, 32, "tanh")

figure = Figure((11, 4.6), layout="constrained")
titles = {"output": "output layer: ν is exact", "all": "all layers: ν as met on the way"}
for axes, (train, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
    full = gradient_descent(network, x, y, steps=STEPS, train=train)
    runs = {"GD": full}
    for shorter in (2, 20):
        step = 1 / (shorter * full.smoothness)
        runs[f"SGD, batch 10, step 1/({shorter}ν)"] = gradient_descent(
            network, x, y, steps=STEPS, step=step, batch=10, train=train
        )
    for name, run in runs.items():
        shortest = np.minimum.accumulate(run.gradient_norms)
        axes.loglog(1 + np.arange(len(shortest)), shortest, label=name)
    tols = np.geomspace(full.gradient_norms[0], full.gradient_norms.min(), 100)
    bounds = np.array([step_bound(full.smoothness, full.losses[0], tol).steps for tol in tols])
    axes.plot(1 + bounds, tols, "k--", label="bound for GD: 2νL₀/ε² steps")
    axes.set(title=title, xlabel="steps + 1", xlim=(1, STEPS))
    axes.grid(alpha=0.3)
    print(f"{train}: ν = {full.smoothness:.3g}, shortest gradient {full.gradient_norms.min():.2e}")
figure.axes[0].set_ylabel("shortest gradient so far, ε")
figure.axes[0].legend()
figure.savefig(sys.argv[1], dpi=120)
