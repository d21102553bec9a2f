"""A small package called `kernels`, whose functions are compiled into an empty cache beside it."""

import importlib
import sys

from netwright.jit.cache import source_digest


def install(folder, sources, monkeypatch):
    (folder / "kernels").mkdir()
    for name, text in {"__init__": "", **sources}.items():
        (folder / "kernels" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder / "cache"))


def imported(module):
    """One of its modules, as a new process would find it."""
    source_digest.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernels"]:
        del sys.modules[name]
    return importlib.import_module(f"kernels.{module}")
