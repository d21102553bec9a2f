"""LISTA: soft thresholding whose weights are learned (Venturi 2021, section 5.4)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, finite_matrix
from netwright.errors import InputError
from netwright.formats.torch_files import torch_library
from netwright.network.network import Network
from netwright.unrolled.thresholding import Dictionary, Iteration, ista

_DRAWN = 2**14
_HELD_OUT = 1024  # pairs at most, and a fifth at most
_MAX_STEPS = 200


def lista(
    dictionary: ArrayLike,
    penalty: float,
    steps: int,
    *,
    sparsity: int | None = None,
    codes: ArrayLike | None = None,
    signals: ArrayLike | None = None,
    noise: float = 0.0,
    updates: int = 800,
    seed: int = 0,
) -> Network:
    """Train `ista(dictionary, penalty, steps)` to give codes from signals, at the same size.

    Give `codes` (pairs, atoms), with their `signals` (pairs, signal size) if those are not just
    the dictionary times the codes. Or give `sparsity`, to train on drawn codes with that many
    standard normal entries. Normal noise of standard deviation `noise` is added to the signals.

    Adam makes `updates` steps on the mean squared error of the code. Some pairs are held out, and
    the weights that do best on them are returned, which may be ISTA's own. The result depends on
    `seed` and on no global state. It carries no bound, and suits signals of the size it has seen.

    Raises
    ------
    InputError
        If an argument is malformed, or PyTorch is not installed.
    UnreachableError
        If the weights would take more than 1 GiB.
    """
    atoms = Dictionary.of(dictionary)
    penalty = positive_number(penalty, "`penalty`", or_zero=True)
    noise = positive_number(noise, "`noise`", or_zero=True)
    steps = atoms.checked_steps(whole_number(steps, "`steps`", most=_MAX_STEPS), tied=False)
    updates = whole_number(updates, "`updates`")
    random = np.random.default_rng(whole_number(seed, "`seed`"))
    x, z = _pairs(atoms, sparsity, codes, signals, random)
    start = ista(dictionary, penalty, steps)
    if not (steps and updates and atoms.core.size):
        return start

    # Training sees a dictionary of norm 1 and no more rows than atoms, and codes of size 1.
    norm = float(np.linalg.norm(atoms.core, 2))
    reader, core = np.eye(len(atoms.rows)), atoms.core / norm
    if core.shape[0] > core.shape[1]:
        basis, core = np.linalg.qr(core)
        reader = basis.T
    if not z.any():
        raise InputError("`codes` are all zero, so there is nothing to learn")
    largest = float(abs(z).max())
    scale = largest * float(np.sqrt(np.mean(np.square(z[z != 0] / largest))))
    with np.errstate(all="ignore"):
        x = (x + noise * random.standard_normal(x.shape)) @ reader.T / norm / scale
    if not abs(x).max() < 1e12:
        raise InputError("`signals`, with noise, are over 1e12 times dictionary @ codes; rescale")
    held = min(_HELD_OUT, len(x) // 5)
    learned = train(core, penalty / norm / norm / scale, steps, x, z / scale, held, updates, random)
    if learned is None:
        return start
    iterations = [
        Iteration(np.eye(len(gain)) - gain @ core, gain / norm, threshold * scale)
        for gain, threshold in zip(*learned, strict=True)
    ]
    return atoms.unroll(reader, iterations)


def _pairs(
    atoms: Dictionary,
    sparsity: int | None,
    codes: ArrayLike | None,
    signals: ArrayLike | None,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Signals and codes in random order, on the rows and atoms that are not zero."""
    rows, count = atoms.shape
    if (sparsity is None) == (codes is None) or (codes is None and signals is not None):
        raise InputError(
            "give either `sparsity`, to draw codes, or `codes`, with or without `signals`"
        )
    if codes is None:
        used = np.arange(count) < whole_number(sparsity, "`sparsity`", 1, count)
        z: Floats = random.permuted(random.standard_normal((_DRAWN, count)) * used, axis=1)
    else:
        z = finite_matrix(codes, "codes", f"pairs, {count}", count)
        if len(z) < 5:
            raise InputError(f"`codes` must have 5 rows or more, to hold some out, not {len(z)}")
    z = z[:, atoms.atoms]
    if signals is None:
        with np.errstate(all="ignore"):
            x: Floats = z @ atoms.core.T
    else:
        x = finite_matrix(signals, "signals", f"pairs, {rows}", rows)[:, atoms.rows]
        if len(x) != len(z):
            raise InputError(f"`signals` has {len(x):,} rows, but `codes` has {len(z):,}")
    order = random.permutation(len(z))
    return x[order], z[order]


# Train the iterations z ← soft(z + Bₖ(x - Az), θₖ) with PyTorch, starting from ISTA's.
#
# Bₖ = αₖAᵀ + βₖW, where W is an analytic inverse of A that mixes its atoms little. ISTA is α = 1
# and β = 0. The numbers α, β and θ are learned first, which is quick because they are few. Then W
# and a factor on each atom's threshold are set free too.

_BATCH = 128
_CHECK_EVERY = 20
_RATE, _FINE_RATE = 0.06, 0.004


@contextmanager
def _own_settings() -> Iterator[None]:
    """Set aside the caller's settings of PyTorch, on which the result would depend."""
    torch = torch_library()
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(1)  # it fixes the order of summation
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


@_own_settings()
def train(
    dictionary: Floats,
    threshold: float,
    steps: int,
    signals: Floats,
    codes: Floats,
    held: int,
    updates: int,
    random: np.random.Generator,
) -> tuple[Floats, Floats] | None:
    """Each step's gain Bₖ and thresholds, or None if ISTA's do best on the first `held` pairs.

    `dictionary` has norm 1.
    """
    torch = torch_library()
    inverse = _analytic_weight(dictionary, signals, codes)
    # A threshold that silences every unit would get no gradient, and zero has no logarithm.
    typical = float(abs(signals @ dictionary).max(axis=1).mean())
    base = min(max(threshold, 0.02 * typical), 0.3 * typical)
    a, w, x, z = (
        torch.tensor(array, dtype=torch.float32) for array in (dictionary, inverse, signals, codes)
    )
    spread = w.square().mean(dim=1, keepdim=True).sqrt()
    depth = torch.linspace(0, 1, steps)
    own, trend, change, factors = parameters = [
        torch.zeros(shape, requires_grad=True) for shape in ((3, steps), (3, 2), w.shape, len(w))
    ]

    def weights() -> tuple[Any, Any]:
        # A trend over the layers moves them together, which each one's own gradient does slowly.
        alpha, beta, theta = own + trend[:, :1] * (1 - depth) + trend[:, 1:] * depth
        gains = (1 + alpha)[:, None, None] * a.T + beta[:, None, None] / 2 * (w + spread * change)
        return gains, base * torch.exp(theta[:, None] + factors)

    def error(gains: Any, thresholds: Any, rows: Any) -> Any:
        signal = x[rows]
        code = torch.zeros(len(signal), len(w))
        for gain, least in zip(gains, thresholds, strict=True):
            sums = torch.addmm(code, torch.addmm(signal, code, a.T, alpha=-1), gain.T)
            code = (sums - least).relu() - (-least - sums).relu()
        return (code - z[rows]).square().mean()

    adam = torch.optim.Adam(
        [{"params": parameters[:2]}, {"params": parameters[2:]}], betas=(0.8, 0.95)
    )
    best = None
    plain = torch.full((steps,), min(threshold, 1e30))
    lowest = error(a.T.expand(steps, -1, -1), plain, slice(held)).item()
    for update in range(updates):
        share = update / updates
        fade = (1 + math.cos(math.pi * share)) / 2
        adam.param_groups[0]["lr"] = _RATE * fade * min(1, 16 / steps) ** 0.5
        adam.param_groups[1]["lr"] = _FINE_RATE * fade * (share >= 0.4)
        adam.zero_grad()
        rows = torch.tensor(random.integers(held, len(x), _BATCH))
        (error(*weights(), rows) + 1e-14).log().backward()  # errors span decades
        if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            adam.step()
        if (updates - 1 - update) % _CHECK_EVERY == 0:
            with torch.no_grad():
                if (loss := error(*(now := weights()), slice(held)).item()) < lowest:
                    lowest, best = loss, now
    return None if best is None else (best[0].double().numpy(), best[1].double().numpy())


def _analytic_weight(dictionary: Floats, signals: Floats, codes: Floats) -> Floats:
    """The W with diag(WA) = 1 that makes ‖WA‖² + τ‖W‖² least; τ is the data's noise to signal.

    Rows for atoms that the signals hardly show are kept small instead.
    """
    ridge = np.square(signals - codes @ dictionary.T).mean() / np.square(codes).mean() + 1e-8
    gram = dictionary @ dictionary.T + ridge * np.eye(len(dictionary))
    inverse = np.linalg.solve(gram, dictionary).T
    diagonal = (inverse * dictionary.T).sum(axis=1, keepdims=True)
    weight: Floats = inverse / np.maximum(diagonal, 0.2 * diagonal.mean())
    return weight
