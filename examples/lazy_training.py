"""Lazy units stay where they start; mean-field units turn to the three units of a teacher.

python examples/lazy_training.py figure.png [--small]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright.landscape import train_wide

SMALL = "--small" in sys.argv
WIDTHS, STEPS = (np.array([16, 256]), 60) if SMALL else (2 ** np.arange(3, 12, 2), 4000)

angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
x = np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])
teacher = np.array([[np.cos(angle), np.sin(angle)] for angle in (0.4, 2.2, 4.4)])
y = np.maximum(x @ teacher.T, 0) @ [4, 4, -4]

figure = Figure((11, 9), layout="constrained")
planes, (losses, moves) = figure.subplots(2, 2)
runs = {}
for plane, regime, colour in zip(planes, ("lazy", "mean-field"), ("C0", "C1"), strict=True):
    runs[regime] = [train_wide(x, y, n, regime, steps=STEPS, step=0.05, bias=0) for n in WIDTHS]
    shown, widest = runs[regime][-2], runs[regime][-1]
    before, after = (network.layers[0].weight for network in (shown.start, shown.network))
    plane.plot(*np.stack([before, after]).transpose(2, 0, 1), color="0.8", linewidth=0.4)
    plane.plot(*after.T, ".", color=colour, markersize=4)
    for direction in teacher:
        plane.plot(*np.outer(direction, [0, 6]), "k--", linewidth=0.8)
    plane.set(aspect="equal", xlim=(-6, 6), ylim=(-6, 6))
    plane.set_title(f"{regime}: {WIDTHS[-2]} hidden weights; dashed: the teacher's")
    losses.loglog(1 + np.arange(STEPS + 1), widest.losses, color=colour, label=regime)
    for name, style in (("movement", "o-"), ("kernel_change", "s--")):
        values = [getattr(run, name) for run in runs[regime]]
        label = f"{regime}: {name.replace('_', ' ')}"
        moves.loglog(WIDTHS, values, style, color=colour, label=label)
        print(label, *(f"{value:.3f}" for value in values))
losses.plot(1 + np.arange(STEPS + 1), widest.linearised_losses, "k:", label="linearised model")
losses.set(title=f"width {WIDTHS[-1]}", xlabel="steps + 1", ylabel="mean squared error")
moves.plot(WIDTHS, 2 / np.sqrt(WIDTHS), "k:", label="slope −1/2")
moves.set(title="change over training, relative to the start", xlabel="width N")
for axes in (losses, moves):
    axes.grid(alpha=0.3)
    axes.legend()
figure.savefig(sys.argv[1], dpi=120)
