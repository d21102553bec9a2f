"""Reading convolutional networks for 3×32×32 images: python benchmarks/reading.py

Each network is exported from PyTorch with random weights. The time is the CPU time of `load`, and
the memory is the peak that NumPy allocates in it.
"""

import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import torch
from _cases import conclude
from torch import nn

from netwright import load

TARGET = 1.0  # seconds


def strided(*after: type[nn.Module]) -> list[nn.Module]:
    first, second = (
        [nn.Conv2d(reads, makes, 4, 2, 1), *(kind(makes) for kind in after), nn.ReLU()]
        for reads, makes in ((3, 8), (8, 16))
    )
    return [*first, *second, nn.Flatten(), nn.Linear(1024, 100)]


def pooled() -> list[nn.Module]:
    first, second = (
        [nn.Conv2d(reads, makes, 5), nn.ReLU(), nn.MaxPool2d(2)]
        for reads, makes in ((3, 6), (6, 16))
    )
    return [*first, *second, nn.Flatten(), nn.Linear(400, 100)]


def main() -> None:
    torch.manual_seed(0)
    warnings.simplefilter("ignore", DeprecationWarning)
    cases = {"strided": strided(), "normalised": strided(nn.BatchNorm2d), "pooled": pooled()}
    targets = {}
    for name, modules in cases.items():
        model = nn.Sequential(*modules, nn.ReLU(), nn.Linear(100, 10)).eval()
        with tempfile.TemporaryDirectory() as folder:
            path, image = Path(folder, "f.onnx"), torch.ones(1, 3, 32, 32)
            torch.onnx.export(model, (image,), path, dynamo=False, do_constant_folding=False)
            start = time.process_time()
            layers = load(path).layers
            seconds = time.process_time() - start
            tracemalloc.start()
            load(path)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        relus = sum(layer.uses("relu").sum() for layer in layers)
        weights = sum(layer.weight.size for layer in layers)
        print(f"{name}: {relus:,} ReLUs, {weights:,} weights, {peak >> 20} MiB")
        targets[f"{name}: read in {seconds:.2f} s (at most {TARGET})"] = seconds <= TARGET
    conclude(targets)


if __name__ == "__main__":
    main()
