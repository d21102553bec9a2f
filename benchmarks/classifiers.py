"""Verify image classifiers that are trained here: python benchmarks/classifiers.py [PART]...

The parts are planted, marabou and large. All networks learn scikit-learn's digits; the large one
sees them enlarged and coloured, at the size of CIFAR's images. Times are CPU seconds of a whole
process, start-up included.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from _cases import NETWRIGHT, conclude
from sklearn.datasets import load_digits
from torch import nn

import netwright
from netwright.verify import Verdict, check_property

LIMIT, LARGE_LIMIT = 10, 30
MARABOU = """
import sys
from maraboupy import Marabou
network = Marabou.read_onnx(sys.argv[1])
print(network.solve(verbose=False, options=Marabou.createOptions(verbosity=0),
                    propertyFilename=sys.argv[2])[0])
"""
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
subprocess.run(sys.argv[2:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print("\\n", usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
HELD_OUT = 200


def digits(is_large: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    data = load_digits()
    images = torch.tensor(data.images[:, None] / 16, dtype=torch.float32)
    if is_large:
        ink, paper = torch.rand(2, len(images), 3, 1, 1, generator=torch.Generator().manual_seed(0))
        images = nn.functional.interpolate(images, size=32, mode="bilinear")
        images = images * (0.6 + 0.4 * ink) + (1 - images) * 0.4 * paper
    return images, torch.tensor(data.target)


def convolutional(activation=nn.ReLU, is_large: bool = False) -> nn.Sequential:
    first = nn.Conv2d(3, 8, 4, 2, 1) if is_large else nn.Conv2d(1, 4, 3, 1, 1)
    second = nn.Conv2d(8, 16, 4, 2, 1) if is_large else nn.Conv2d(4, 8, 4, 2, 1)
    hidden = nn.Linear(1024, 100) if is_large else nn.Linear(128, 32)
    steps = first, activation(), second, activation(), nn.Flatten(), hidden, activation()
    return nn.Sequential(*steps, nn.Linear(hidden.out_features, 10))


def pooled() -> nn.Sequential:
    steps = nn.Conv2d(1, 4, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*steps, nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def dense(activation) -> nn.Sequential:
    steps = nn.Flatten(), nn.Linear(64, 32), activation(), nn.Linear(32, 32), activation()
    return nn.Sequential(*steps, nn.Linear(32, 10))


def trained(make, is_large: bool = False) -> nn.Sequential:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    (images, labels), model = digits(is_large), make()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    for rate in np.linspace(4e-3 if is_large else 1e-2, 0, 400):
        optimizer.param_groups[0]["lr"] = rate
        batch = torch.randint(HELD_OUT, len(images), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model.eval()


def exported(model: nn.Module, image: torch.Tensor, path: Path) -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (image[None],), path, dynamo=False, opset_version=17)
    return path


def recognised(model: nn.Module, is_large: bool = False) -> list[tuple[torch.Tensor, int]]:
    """The held-out images that it gets right, with their labels."""
    images, labels = (each[:HELD_OUT] for each in digits(is_large))
    right = model(images).argmax(1) == labels
    return list(zip(images[right], labels[right].tolist(), strict=True))


def box_around(image: torch.Tensor, radius: float) -> tuple[np.ndarray, np.ndarray]:
    centre = image.numpy().ravel().astype(float)
    return (centre - radius).clip(0, 1).round(6), (centre + radius).clip(0, 1).round(6)


def robustness(path: Path, lo: np.ndarray, hi: np.ndarray, label: int, margin: float = 0) -> Path:
    """It is unsafe for another class to come within `margin` of the label."""
    names = [*(f"X_{i}" for i in range(len(lo))), *(f"Y_{k}" for k in range(10))]
    lines = [f"(declare-const {name} Real)" for name in names]
    for i, (a, b) in enumerate(zip(lo, hi, strict=True)):
        lines += [f"(assert (>= X_{i} {a:.6f}))", f"(assert (<= X_{i} {b:.6f}))"]
    own = f"(- Y_{label} {margin:.9f})" if margin else f"Y_{label}"
    rivals = " ".join(f"(and (>= Y_{k} {own}))" for k in range(10) if k != label)
    path.write_text("\n".join([*lines, f"(assert (or {rivals}))", ""]))
    return path


def replays(path: Path, witness, lo: np.ndarray, hi: np.ndarray, label: int) -> bool:
    """Whether onnxruntime gives another class the lead, at a float32 point of the box."""
    session, point = onnxruntime.InferenceSession(path), np.array(witness, np.float32)
    (given,) = session.get_inputs()
    scores = session.run(None, {given.name: point.reshape(given.shape)})[0].ravel()
    return bool(
        ((lo <= point) & (point <= hi)).all() and np.delete(scores, label).max() >= scores[label]
    )


def closest_call(model: nn.Module, image: torch.Tensor, label: int, radius: float, effort: int = 6):
    """The rival that an attack in PyTorch brings nearest to the label, and its lag."""
    ends = (torch.tensor(end, dtype=torch.float32) for end in box_around(image, radius))
    lo, hi = (end.reshape(image.shape) for end in ends)
    lo, hi = lo + 1e-6, hi - 1e-6
    rivals = torch.tensor([k for k in range(10) if k != label] * effort)
    points, best = lo + (hi - lo) * torch.rand(len(rivals), *image.shape), (-np.inf, 0)
    for stride in np.geomspace(0.5, 0.001, 15 * effort):
        scores = model(points.requires_grad_())
        leads = scores[torch.arange(len(rivals)), rivals] - scores[:, label]
        best = max(best, (leads.max().item(), rivals[leads.argmax()].item()))
        (slope,) = torch.autograd.grad(leads.sum(), points)
        points = torch.clamp(points.detach() + stride * (hi - lo) * slope.sign(), lo, hi)
    return best[1], -best[0]


def claims(model: nn.Module, shares: list[float], is_large: bool = False):
    """Boxes around images, each of a share of the radius at which a short attack first succeeds.

    Those just under 1 are the hardest.
    """
    for (image, label), share in zip(recognised(model, is_large), shares, strict=False):
        safe, broken = 0.0, 0.25
        for _ in range(8):
            radius = (safe + broken) / 2
            lag = closest_call(model, image, label, radius, effort=1)[1]
            safe, broken = (radius, broken) if lag > 0 else (safe, radius)
        yield f"{share:.2f} x {broken:.3f}", box_around(image, share * broken), label


def planted(folder: Path) -> dict[str, bool]:
    """Raise a rival's bias until it leads by 0.001 at the best point of an attack, so that the
    claim fails on a sliver of the box. With 0.3 less it probably holds, and should be proved."""
    makers = {
        "convolutions": convolutional,
        "max-pooling": pooled,
        "convolutions, SiLU": lambda: convolutional(nn.SiLU),
        "GELU": lambda: dense(nn.GELU),
        "GELU, tanh form": lambda: dense(lambda: nn.GELU("tanh")),
        "softplus": lambda: dense(nn.Softplus),
        "ELU, alpha 0.5": lambda: dense(lambda: nn.ELU(0.5)),
    }
    found, controls, replayed = Counter(), Counter(), 0
    for name, make in makers.items():
        model, verdicts = trained(make), []
        for (image, label), radius in zip(
            recognised(model), (0.01, 0.02, 0.03, 0.04), strict=False
        ):
            rival, lag = closest_call(model, image, label, radius)
            box, bias = box_around(image, radius), model[-1].bias.detach()
            claim, before = robustness(folder / "p.vnnlib", *box, label), bias.clone()
            for lead, tally in ((0.001, found), (-0.3, controls)):
                bias[rival] = before[rival] + lag + lead
                path = exported(nn.Sequential(model, nn.Softmax(1)), image, folder / "f.onnx")
                result = check_property(netwright.load(path), claim, timeout=LIMIT)
                tally[result.verdict] += 1
                verdicts.append(result.verdict)
                replayed += bool(result.witness) and replays(path, result.witness, *box, label)
            bias[:] = before
        print(f"{name:20} planted: {' '.join(verdicts[::2])}; controls: {' '.join(verdicts[1::2])}")
    refuted = (found + controls)[Verdict.REFUTED]
    print(f"{controls[Verdict.PROVED]} of {controls.total()} controls are proved")
    return {
        f"of {found.total()} planted violations {found[Verdict.PROVED]} are proved (none may be) "
        f"and {found[Verdict.REFUTED]} found": not found[Verdict.PROVED],
        f"{replayed} of {refuted} witnesses replay in onnxruntime": 0 < replayed == refuted,
    }


def measured(limit: int, *command: object) -> tuple[str, float, float]:
    """A process's output, CPU seconds and peak memory in MiB. It is killed at a CPU `limit`."""
    launcher = [sys.executable, "-c", MEASURE, *map(str, [limit, *command])]
    output, usage = subprocess.check_output(launcher, text=True).rstrip().rsplit("\n", 1)
    seconds, memory = map(float, usage.split())
    return output, seconds, memory


def verified(path: Path, claim: Path, limit: int, timeout: float) -> tuple[dict, float, float]:
    options = "--property", claim, f"--timeout={timeout}", "--json"
    output, seconds, memory = measured(limit, NETWRIGHT, "verify", path, *options)
    return json.loads(output) if output else {"verdict": "undecided"}, seconds, memory


def marabou(folder: Path) -> dict[str, bool]:
    model = trained(convolutional)
    agree, sound, decided = [], [], 0
    path = exported(model, digits()[0][0], folder / "f.onnx")
    for radius, box, label in claims(model, sorted([0.5, 0.8, 0.95, 1.02, 1.5] * 4)):
        claim = robustness(folder / "p.vnnlib", *box, label)
        answer, ours, _ = verified(path, claim, LIMIT, timeout=1000)
        said, theirs, _ = measured(
            LIMIT, sys.executable, "-W", "ignore", "-c", MARABOU, path, claim
        )
        word = next((word for word in said.split()[-1:] if word in ("sat", "unsat")), "stopped")
        verdict = answer["verdict"]
        decided += verdict != "undecided"
        if word in ("sat", "unsat") and verdict != "undecided":
            agree.append(verdict == {"sat": "refuted", "unsat": "proved"}[word])
        sound += [replays(path, answer["witness"], *box, label)] if verdict == "refuted" else []
        print(f"radius {radius} {verdict:9} {ours:4.1f} s   Marabou {word:7} {theirs:4.1f} s")
    return {
        f"{decided} of 20 claims decided; the same verdict as Marabou on {sum(agree)} of the "
        f"{len(agree)} that both decided": bool(agree) and all(agree),
        f"{sum(sound)} of {len(sound)} witnesses replay in onnxruntime": all(sound),
    }


def large(folder: Path) -> dict[str, bool]:
    model = trained(lambda: convolutional(is_large=True), is_large=True)
    image, rows = digits(is_large=True)[0][0], []
    path = exported(nn.Sequential(model, nn.Softmax(1)), image, folder / "f.onnx")
    for radius, box, label in claims(model, [0.5, 0.7, 0.8, 0.9, 0.97, 1.05], is_large=True):
        claim = robustness(folder / "p.vnnlib", *box, label)
        answer, seconds, memory = verified(path, claim, 1000, timeout=LARGE_LIMIT)
        is_sound = answer["verdict"] != "refuted" or replays(path, answer["witness"], *box, label)
        rows.append((seconds, memory, is_sound))
        print(f"radius {radius} {answer['verdict']:9} {seconds:4.1f} s {memory:4.0f} MiB")
    seconds, memory, _ = np.max(rows, axis=0)
    return {
        f"3,172 ReLUs: at most {seconds:.1f} s with a time-out of {LARGE_LIMIT}": (
            seconds <= LARGE_LIMIT + 5
        ),
        f"at most {memory:.0f} MiB (at most 1,024)": memory <= 1024,
        "every witness replays in onnxruntime": all(row[2] for row in rows),
    }


def main() -> None:
    parts, results = {part.__name__: part for part in (planted, marabou, large)}, {}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            results |= parts[part](Path(name))
    conclude(results)


if __name__ == "__main__":
    main()
