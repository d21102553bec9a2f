"""A function's energy by degree, and how spread each degree is."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from netwright.harmonics.analysis import Spectrum
from netwright.harmonics.counting import log_dimension
from netwright.network.summary import shown
from netwright.reports.figures import PLAIN
from netwright.separation.sampling.sphere import Trial


def draw_spectrum(spectrum: Spectrum, name: str, trial: Trial | None = None) -> Figure:
    figure = Figure((11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    _draw_energies(left, spectrum)
    _draw_spreads(right, spectrum)
    for axes in (left, right):
        axes.set(xlabel="degree k", xlim=(-0.6, len(spectrum.energies) - 0.4))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    title = f"{shown(name, 60)} on the sphere in {spectrum.dim:,} dimensions"
    if trial:
        title += f"\n{trial.units:,} ReLUs were built, with an estimated error of {trial.error:.2g}"
    figure.suptitle(f"{title}\nenergies {spectrum.evidence} by {spectrum.method}", **PLAIN)
    return figure


def _draw_energies(axes: Axes, spectrum: Spectrum) -> None:
    energies, errors = spectrum.energies, spectrum.standard_errors
    k, total = np.arange(len(energies)), spectrum.total_energy or 1.0
    is_seen = energies > 2 * errors
    bottom = max(energies[is_seen].min(initial=total) / 30, total * 1e-20)
    axes.bar(k[is_seen], energies[is_seen], 0.7, label="energy")
    if spectrum.evidence == "estimated":
        axes.errorbar(k[is_seen], energies[is_seen], 2 * errors[is_seen], fmt="none", color="k")
        if (unseen := ~is_seen & (energies + 2 * errors > bottom)).any():
            limits = (energies + 2 * errors)[unseen]
            axes.plot(k[unseen], limits, "v", color="0.4", label="too small to tell: at most")
    if (rest := spectrum.total_energy - np.cumsum(energies)).max() > bottom:
        noise = 2 * (errors.sum() - np.cumsum(errors)) + 1e-13 * total
        rest = np.where(rest > noise, rest, np.nan)
        axes.plot(k, rest, "_-", drawstyle="steps-mid", color="tab:orange", label="all above k")
    if spectrum.verdict:
        axes.axhline(spectrum.verdict.tol**2, color="0.4", linestyle=":", label="tolerance²")
        bottom = min(bottom, spectrum.verdict.tol**2 / 3)
    axes.set(yscale="log", ylim=(bottom, 30 * total), ylabel="energy $\\|f_k\\|^2$")


def _draw_spreads(axes: Axes, spectrum: Spectrum) -> None:
    k = np.arange(len(spectrum.energies))
    most = np.exp(np.minimum(log_dimension(spectrum.dim, k) / 2, 400))
    axes.plot(k, most, "k--", linewidth=1, label="$\\sqrt{N_k}$: one unit, the most concentrated")
    known = [(degree, s.linf_l2, s.l2_l1) for degree, s in enumerate(spectrum.spreads) if s]
    degrees, peaked, sparse = np.reshape(known, (-1, 3)).T
    axes.plot(degrees, peaked, "o", label="$\\ell_{\\infty,2}$")
    axes.plot(degrees, sparse, "s", markersize=4, label="$\\ell_{2,1}$")
    axes.set(yscale="log", ylim=(0.7, 3 * most[-1]), ylabel="spread ratio of $f_k$, estimated")
