"""This processor, and machine code for it."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Processor:
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    def machine(self, effort: int) -> Any:
        """LLVM's code generator, at an optimisation level. It fuses no product with a sum."""
        return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=self.name, features=self.features, opt=effort, jit=True
        )


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        features = ""
    return Processor(llvm.get_host_cpu_name(), features)


def system() -> str:
    """What decides the format of an object file and its calling convention."""
    return str(llvm.get_process_triple())


def loaded(code: bytes, prototype: Any) -> Any:
    """The function `run` of an object file, as a `ctypes` function that keeps its code alive."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine(0))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = prototype(engine.get_function_address("run"))
    function.engine = engine
    return function
