"""Examples of the files that the manual's commands expect a reader to have."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

import netwright
from netwright import Layer, Network

SIGNED = dict.fromkeys("xy", (-1, 1))


def random_network(sizes, activation):
    random = np.random.default_rng(0)
    layers = [
        Layer(random.normal(size=(units, inputs)) / inputs, random.normal(size=units) / 4, name)
        for inputs, units, name in zip(
            sizes, sizes[1:], [activation] * (len(sizes) - 2) + ["identity"], strict=False
        )
    ]
    return Network(layers)


def network(name, page):
    if name == "deep.onnx":
        return random_network([20, 3, 3, 1], "tanh")
    if page == "verify":
        return netwright.compile("sin(x)", {"x": (0, "pi")}, 5e-5)
    if page == "export":
        return netwright.compile("exp(x)", {"x": (0, 1)}, 1e-3)
    if name == "f.onnx":
        return netwright.compile("x*y", SIGNED, 1e-3)
    return random_network([2, 8, 1], "relu")


def table(name, page):
    x, y = np.random.default_rng(0).uniform(size=(2, 8))
    if name.startswith("pump"):
        return {"flow": np.linspace(0, 2, 50), "head": 5 - np.linspace(0, 2, 50) ** 2}
    if name == "params.csv":
        return {"t": [0.1, 0.3], "m": [0.1, 0.2]}
    return {"a": x, "b": y, "y": x * y} if name == "data.csv" else {"x": x, "y": y}


def snapshots(path):
    x = (np.arange(100) + 0.5) / 100
    params = np.array([(t, m) for m in np.linspace(0, 0.5, 4) for t in np.linspace(0, 0.5, 8)])
    fronts = 0.2 + params[:, :1] * (1 + params[:, 1:])
    np.savez(path, x=x, params=params, u=np.clip(100 * (fronts - x) + 0.5, 0, 1))


def moving_step(path):
    x, t = (np.arange(256) + 0.5) / 256, np.linspace(0, 1, 100)[:, None]
    np.savez(path, x=x, params=t, u=1.0 * (x < t))


def provide(command, page):
    """Make each file that `command` reads, unless an earlier snippet has."""
    read = re.sub(r"(-o|--plot|--result) \S+|#.*", "", command)
    for name in re.findall(r"\b[a-z]\w*\.(?:onnx|csv|xlsx|npz|vnnlib|nwr)\b", read):
        path = Path(name)
        if path.exists():
            continue
        match path.suffix:
            case ".onnx":
                netwright.save(network(name, page), path)
            case ".csv":
                pd.DataFrame(table(name, page)).to_csv(path, index=False)
            case ".xlsx":
                pd.DataFrame(table(name, page)).to_excel(path, index=False)
            case ".npz" if path.stem == "step":
                moving_step(path)
            case ".npz":
                snapshots(path)
            case ".nwr":
                path.write_bytes(
                    (Path(__file__).parent / "data" / "version1_mesh.nwr").read_bytes()
                )
            case ".vnnlib":
                declared = "(declare-const X_0 Real) (declare-const Y_0 Real)"
                path.write_text(
                    f"{declared} (assert (<= 0 X_0)) (assert (<= X_0 3)) (assert (>= Y_0 2))"
                )
