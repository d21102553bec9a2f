"""Fuzz one reader with atheris: anything but a result or netwright's own error is a finding.

    python fuzz/run.py formula|onnx|model|checker FOLDER [libFuzzer's options, such as -runs=1000]

FOLDER keeps the corpus, and one input for each distinct finding, with its traceback.
"""

import importlib
import sys
import time
import traceback
import warnings
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

# Numba cannot compile instrumented functions, so the modules that hold any are left out.
WATCHED = ["formula", "formats", "network.layer", "network.network", "network.certificate", "rom"]
KERNELS = ["rom.parts.plane", "rom.parts.sweep", "rom.equations.sweeps", "rom.fitting.templates"]
SLOW = 10  # seconds of CPU

reader, folder = sys.argv[1], Path(sys.argv[2])

with atheris.instrument_imports(
    include=[f"netwright.{name}" for name in (["checker"] if reader == "checker" else WATCHED)],
    exclude=[f"netwright.{name}" for name in KERNELS],
):
    target = importlib.import_module(f"{reader}_target")

    from netwright import NetwrightError

corpus = folder / "corpus"
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(target.seeds(folder)):
    (corpus / f"seed{number}").write_bytes(seed)


def record(label, data, text):
    if not (folder / label).exists():
        (folder / label).write_bytes(data)
        (folder / f"{label}.txt").write_text(text)
        print("finding:", label, file=sys.stderr)


def try_one(data):
    start = time.process_time()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            target.read(data, folder)
    except NetwrightError:
        pass
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = ([frame for frame in frames if "/netwright/" in frame.filename] or frames)[-1]
        label = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        record(label, data, traceback.format_exc())
    if (seconds := time.process_time() - start) > SLOW:
        record(f"slow-{seconds:.0f}", data, f"{seconds:.0f} s")


options = [f"-artifact_prefix={folder}/", "-rss_limit_mb=4096", "-timeout=600", *target.OPTIONS]
atheris.Setup(
    [sys.argv[0], str(corpus), *options, *sys.argv[3:]], try_one, custom_mutator=target.mutate
)
atheris.Fuzz()
