"""Where the runs of a teacher-student experiment end, and how long they take."""

import numpy as np
from matplotlib.figure import Figure

from netwright.landscape.teacher.experiment import LEVEL, STUCK, TeacherRuns

_COLOURS = {"solved": "tab:blue", "stuck": "tab:red", "unfinished": "tab:orange"}
_MOST_POINTS = 5000  # of one outcome


def draw_runs(found: TeacherRuns) -> Figure:
    figure = Figure((11, 4.6), layout="constrained")
    ranked, timed = figure.subplots(1, 2, sharey=True)
    order = np.argsort(found.losses, kind="stable")
    losses, counts = np.maximum(found.losses[order], 1e-8), found.counts
    for outcome, colour in _COLOURS.items():
        ranks = np.flatnonzero(found.outcomes[order] == outcome)
        if len(ranks):
            ranks = ranks[:: -(-len(ranks) // _MOST_POINTS)]
            label = f"{counts[outcome]:,} {outcome}"
            ranked.plot((ranks + 0.5) / len(order), losses[ranks], ".", color=colour, label=label)
            timed.plot(found.steps[order[ranks]], losses[ranks], ".", color=colour, alpha=0.5)
    if diverged := counts["diverged"]:
        ranked.axvspan(1 - diverged / len(order), 1, color="0.85", label=f"{diverged:,} diverged")
    for axes in (ranked, timed):
        axes.axhline(STUCK, color="0.4", linestyle=":", label="stuck above this")
        axes.grid(alpha=0.3)
    top = 5 * losses[np.isfinite(losses)].max(initial=0.1)
    ranked.set(xlim=(0, 1), xlabel="share of runs, lowest loss first", ylabel="last loss")
    ranked.set(yscale="log", ylim=(min(losses[0], 1e-6) / 3, top))
    timed.set(xlim=(0, 1.05 * max(found.steps.max(), 1)), xlabel="steps")
    ranked.legend()
    lo, hi = found.stuck_interval
    figure.suptitle(
        f"Teacher of {found.teacher} units, student of {found.width}: {found.stuck_share:.1%} "
        f"stuck ({LEVEL:.0%} interval {lo:.1%} to {hi:.1%})"
    )
    return figure
