"""Sparse coding by depth, and Stein variational gradient descent on one level and on several.

Times are CPU seconds, so run it with OMP_NUM_THREADS=1.
"""

import runpy
import time
from pathlib import Path

import numpy as np
from _cases import conclude
from sklearn.linear_model import Lasso

from netwright.unrolled import homotopy, ista, lista, svgd

EXAMPLES = Path(__file__).parents[1] / "examples"
ERROR = 0.1  # against MCMC, in posterior deviations


def sparse_coding() -> dict[str, bool]:
    example = runpy.run_path(str(EXAMPLES / "sparse_coding.py"))
    gains = []
    for seed in range(3):
        dictionary, codes = example["problem"](np.random.default_rng(seed), 1000)
        start = time.process_time()
        network = lista(dictionary, 0.1, 16, sparsity=5, seed=seed + 10)
        seconds, learned = time.process_time() - start, example["error"](network, dictionary, codes)
        # ISTA in NumPy, for every penalty at once, until one of them draws level.
        step, signals = np.linalg.norm(dictionary, 2) ** -2, codes @ dictionary.T
        thresholds = step * np.geomspace(2e-3, 0.3, 19)[:, None, None]
        z, errors = np.zeros((len(thresholds), *codes.shape)), [1.0]
        while errors[-1] > learned and len(errors) <= 640:
            z += (signals - z @ dictionary.T) @ (step * dictionary)
            z -= np.clip(z, -thresholds, thresholds)
            errors.append(np.linalg.norm(z - codes, axis=(1, 2)).min() / np.linalg.norm(codes))
        gains.append((len(errors) - 1, seconds))
        known = ", ".join(f"{errors[k]:.3g} at {k}" for k in (16, 160, 640) if k < len(errors))
        print(f"dictionary {seed}: LISTA {learned:.2g} in {seconds:.0f} s; best ISTA {known} steps")

    start = time.process_time()
    network = ista(dictionary, 0.1, 5000)
    built, limit = time.process_time() - start, network(signals[:100])
    seconds = time.process_time() - start - built
    lasso = Lasso(0.1 / 50, fit_intercept=False, tol=1e-14, max_iter=10**5)
    start = time.process_time()
    gap = abs(limit - lasso.fit(dictionary, signals[:100].T).coef_).max()
    theirs = time.process_time() - start
    print(
        f"5000 steps: built in {built:.3f} s, 100 signals in {seconds:.2f} s, within {gap:.1e} of "
        f"Lasso, which takes {theirs:.3f} s and is {seconds / theirs:.0f} times faster"
    )

    spikes = np.hstack([np.eye(256), np.kron(*[np.kron(*[1 - 2 * np.eye(4)] * 2)] * 2) / 16])
    random = np.random.default_rng(0)
    signs = random.permuted(random.choice([-1, 1], (500, 512)) * (np.arange(512) < 6), axis=1)
    runs = [homotopy(spikes, 6, steps, magnitude=1) for steps in (10, 50)]
    early, late = (abs(run.network(signs @ spikes.T) - signs).max() for run in runs)
    rate = (late / early) ** (1 / 40)
    print(f"homotopy, 256×512, 6-sparse: rate {rate:.4f}, guaranteed {runs[1].rate:.4f}")
    return {
        "ISTA needs 160 steps or more to match 16 of LISTA": min(gains)[0] >= 160,
        "LISTA trains within a minute": max(seconds for _, seconds in gains) < 60,
        "5000 steps are within 1e-8 of Lasso": gap < 1e-8,
        "the homotopy keeps its bound": late <= runs[1].error_bounds[-1] + 1e-14,
    }


def gaussians() -> dict[str, bool]:
    worst = 0.0
    for dimension, count in [(2, 200), (10, 200), (50, 200), (2, 2000), (10, 2000), (50, 2000)]:
        random = np.random.default_rng(0)
        axes = np.linalg.qr(random.standard_normal((dimension, dimension)))[0]
        white, mean = axes * np.geomspace(1e-3, 1e3, dimension), random.normal(0, 100, dimension)
        result = svgd(
            lambda x, mean=mean, white=white: (mean - x) @ white @ white.T,
            random.standard_normal((count, dimension)),
        )
        own = (result.particles - mean) @ white
        new = (result.map(random.standard_normal((20_000, dimension))) - mean) @ white
        error = max(abs(own.mean(0)).max(), abs(np.cov(own.T, bias=True) - np.eye(dimension)).max())
        worst = max(worst, error)
        print(
            f"Gaussian, {dimension} dimensions, {count} particles: {result.steps[0]} steps, "
            f"moments within {error:.0e}; pushed samples' variance {new.var(axis=0).mean():.2f}"
        )
    return {"a Gaussian's mean and covariance are within 1e-3": worst < 1e-3}


def banana(x: np.ndarray, width: float = 1.0) -> np.ndarray:
    """x₁ is x₀² plus noise of this deviation, and the other coordinates are standard normal."""
    pull, scores = (x[:, 1] - x[:, 0] ** 2) / width**2, -x
    scores[:, 0], scores[:, 1] = x[:, 0] * (2 * pull - 1), -pull
    return scores


def funnel(x: np.ndarray) -> np.ndarray:
    precision = np.exp(-x[:, 0])
    return np.column_stack([(x[:, 1] ** 2 * precision - 1) / 2 - x[:, 0], -x[:, 1] * precision])


SHAPES = {  # each target's gradient and exact variances
    "banana": (banana, [1, 3]),
    "banana in 10 dimensions": (banana, [1, 3] + [1] * 8),
    "thin banana": (lambda x: banana(x, 0.3), [1, 2.09]),
    "funnel": (funnel, [1, np.exp(0.5)]),
    "Student, 5 degrees": (lambda x: -7 * x / (5 + (x * x).sum(1, keepdims=True)), [5 / 3] * 2),
    "10 log-gammas": (lambda x: 2 - np.exp(x), [np.pi**2 / 6 - 1] * 10),
}


def other_shapes() -> dict[str, bool]:
    worst, met = 0.0, []
    for name, (gradient, variances) in SHAPES.items():
        rows = []
        for seed in range(3):
            random = np.random.default_rng(seed)
            result = svgd(gradient, random.standard_normal((200, len(variances))))
            new = result.map(random.standard_normal((2000, len(variances))))
            error = abs(result.particles.var(axis=0) / variances - 1).max()
            pushed = (new.var(axis=0) / variances).max()
            rows.append([error, result.moment_error, pushed, result.converged])
            worst = max(worst, error * result.converged)
        error, estimate, pushed, _ = np.median(rows, axis=0)
        met.append(sum(row[-1] for row in rows))
        print(
            f"{name}, median of 3: variances within {error:.1%}, estimated {estimate:.1%}; "
            f"pushed samples' variance {pushed:.2f}; {met[-1]} converged"
        )
    return {"bananas converge, and what converges is within 5%": met[0] == 3 and worst < 0.05}


def diffusion() -> dict[str, bool]:
    example = runpy.run_path(str(EXAMPLES / "multilevel_svgd.py"))
    random = np.random.default_rng(0)
    data = example["measurements"](random)
    reference = example["metropolis"](example["Grid"](32768, data), 1500, random)

    def measure(sizes: tuple[int, ...]) -> np.ndarray:
        rows = []
        for seed in range(1, 6):
            initial = np.random.default_rng(seed).standard_normal((200, 4))
            _, cells, seconds, errors = example["trace"](sizes, data, initial, reference)
            first = np.argmax(errors <= ERROR) if errors[-1] <= ERROR else -1
            rows.append([errors[-1], cells[-1], seconds[-1], cells[first], seconds[first]])
        medians = np.median(rows, axis=0)
        text = "error {:.3f}, {:.2e} cells, {:.2f} s; stopped in hindsight {:.2e} cells, {:.2f} s"
        print(f"{sizes}, median of 5:", text.format(*medians))
        return medians

    # Of the powers of two, 2048 is the first that is fine enough. The error is erratic in the
    # number of cells, and of the multiples of 64, 704 is the first that happens to be.
    measure((1024,))
    errors, gains = [], {}
    for finest in 704, 2048:
        single, multilevel = measure((finest,)), measure((32, 256, finest))
        errors += [single[0], multilevel[0]]
        gains[finest] = single[1:] / multilevel[1:]
        text = "{:.1f}× in cells and {:.1f}× in time; stopped in hindsight, {:.1f}× and {:.1f}×"
        print(f"up to {finest} cells, multilevel gains", text.format(*gains[finest]))
    cells = min(min(gain[0], gain[2]) for gain in gains.values())
    return {
        f"both methods are within {ERROR} of MCMC": max(errors) <= ERROR,
        "multilevel solves 3× fewer cells, under both stops": cells >= 3,
    }


if __name__ == "__main__":
    conclude(sparse_coding() | gaussians() | other_shapes() | diffusion())
