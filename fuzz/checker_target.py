"""Files with proofs, changed byte by byte, field by field, or as the benchmark of mutations does.

The checker must refuse in one of its two ways, or else its claim must survive a hunt.
"""

import random
import tempfile
from contextlib import suppress
from pathlib import Path

import onnx_target
from _hunt import QUICK, Broken, hunt
from _mutations import mutated, specimens

from netwright.checker import BadFile, Rejected, check

OPTIONS = ["-max_len=100000"]


def seeds(folder):
    return specimens(folder / "seed.onnx")


def mutate(data, most, seed):
    chance = random.Random(seed)
    if chance.random() < 0.6:
        # It may no longer be a file that can be taken apart.
        with suppress(Exception), tempfile.TemporaryDirectory() as folder:
            return mutated(data, chance, Path(folder, "mutant.onnx"))[0][:most]
    return onnx_target.mutate(data, most, seed)


def read(data, folder):
    (folder / "input.onnx").write_bytes(data)
    try:
        check(folder / "input.onnx")
    except (Rejected, BadFile):
        return
    try:
        hunt(folder / "input.onnx", QUICK)
    except Broken:
        raise
    except Exception:  # onnxruntime and Python's parser each refuse some things that are valid
        return
