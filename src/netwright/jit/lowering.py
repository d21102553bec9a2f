"""Turn a standalone kernel into an object file.

Left to itself, Numba optimises each function and generates its machine code, and then does both
again in every caller, all the way up. Here it only writes the LLVM IR of each function, and the
whole is linked, optimised and generated once. A named tuple is passed as a pointer to its words,
since Numba would otherwise pass hundreds of them in every call.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import compiler, cpu
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, overload, register_model

from netwright.jit.cache import compiling
from netwright.jit.machine import host
from netwright.jit.passes import Pipeline

_WORD = ir.IntType(64)
_HELPERS = ("numba", "_ZN", "NRT", "Py", "_Py", "__svml")  # how the names that Numba provides start


class Vector(types.Type):  # type: ignore[misc]
    """A SIMD vector, with +, -, * and / lane by lane. Beside it, a number stands for all lanes."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def broadcast(builder: Any, kind: Any, value: Any) -> Any:
    """A number as a vector of the LLVM type `kind`; a vector as it is."""
    if value.type == kind:
        return value
    first = builder.insert_element(kind(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


def _define(symbol: Any, instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return getattr(builder, instruction)(*(broadcast(builder, kind, v) for v in values))

    apply = intrinsic(lambda _, a, b: ((a if isinstance(a, Vector) else b)(a, b), emit))
    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


class _Record(types.Type):  # type: ignore[misc]
    """The words of a named tuple. `fields` has the type and the first word of each."""

    def __init__(self, names: Sequence[Any], kinds: Sequence[Any]) -> None:
        self.fields, self.size = dict[Any, tuple[Any, int]](), 0
        for name, kind in zip(names, kinds, strict=True):
            field, size = _type_and_size(kind)
            self.fields[name] = field, self.size
            self.size += size
        super().__init__(f"Record({self.fields})")
        self.literal_type = self  # with this, Numba drops the branch for an argument that is None

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "Record", (self._code,)


register_model(_Record)(
    lambda manager, record: models.PrimitiveModel(manager, record, _WORD.as_pointer())
)


def _type_and_size(kind: Any) -> tuple[Any, int]:
    """Of a kind of `kernels._flatten`."""
    if kind is None:
        return types.none, 0
    if kind in (int, float):
        return types.int64 if kind is int else types.float64, 1
    if isinstance(kind[0], np.dtype):
        return types.Array(numba.from_dtype(kind[0]), kind[1], "C"), 1 + kind[1]
    record = _Record(*kind)
    return record, record.size


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Record

    def generic_resolve(self, record: _Record, name: str) -> Any:
        return record.fields[name][0] if name in record.fields else None


def _field(context: Any, builder: Any, record: _Record, words: Any, name: Any) -> Any:
    kind, first = record.fields[name]

    def word(k: int, of: Any) -> Any:
        place = builder.gep(words, [_WORD(first + k)], inbounds=True)
        value = builder.load(builder.bitcast(place, of.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, _Record):
        return builder.gep(words, [_WORD(first)], inbounds=True)
    if not isinstance(kind, types.Array):
        return word(0, context.get_value_type(kind))
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    shape = [word(1 + axis, _WORD) for axis in range(kind.ndim)]
    for length in shape:  # so that LLVM can tell that a loop's index is not negative
        length.set_metadata("range", builder.module.add_metadata([_WORD(0), _WORD(2**63 - 1)]))
    strides = [_WORD(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(length, strides[0]))
    context.populate_array(
        array,
        data=word(0, item.as_pointer()),
        shape=shape,
        strides=strides,
        itemsize=strides[-1],
        meminfo=None,
    )
    return array._getvalue()


lower_getattr_generic(_Record)(_field)


class _Unlinked(JITCodeLibrary):  # type: ignore[misc]
    """The IR of one function as Numba wrote it, and the libraries of those that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.sources: list[str] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:  # the optimiser's time grows faster than a function
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        self.sources.append(str(module))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)


def _lowered(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = False, "numpy"
    flags.forceinline = options.get("forceinline", False)
    flags.fastmath = cpu.FastMathOptions(options.get("fastmath", False))
    contexts = cpu_target.typing_context, cpu_target.target_context
    pipeline = Pipeline(*contexts, _Unlinked(function.__name__), arguments, None, flags, {})
    return pipeline.compile_extra(function)


def subroutine_type(function: Any, options: dict[str, Any]) -> Any:
    """The type by which Numba knows a subroutine. It is lowered once for each signature."""
    signatures: dict[tuple[Any, ...], Any] = {}

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = object()

        def generic(self, arguments: Sequence[Any], keywords: Any) -> Any:
            if (plain := tuple(map(types.unliteral, arguments))) not in signatures:
                done = _lowered(function, plain, options)
                done.target_context.insert_user_function(self.key, done.fndesc, [done.library])
                signatures[plain] = done.signature
            return signatures[plain]

    return types.Function(Template)


def intrinsic_type(typer: Callable[..., Any]) -> Any:
    function, context = intrinsic(typer), cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(function)


@global_compiler_lock  # type: ignore[untyped-decorator]
@cache  # for the other threads that were waiting for the same code
@compiling()
def object_code(function: Any, kinds: tuple[Any, ...]) -> bytes:
    """An object file with `int32 run(int64 *words, int64 *result)`, which is 0 on success."""
    module = _linked(function, _Record(range(len(kinds)), kinds))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "run":
            symbol.linkage = "internal"
    module.verify()
    machine = host().machine(2)  # level 3 and unrolling take longer, and give no faster code
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration and symbol.name.startswith(_HELPERS):
            raise TypeError(f"{function.__name__} cannot run without Numba: it needs {symbol.name}")
    return bytes(machine.emit_object(module))


def _linked(function: Any, arguments: _Record) -> Any:
    done = _lowered(function, [kind for kind, _ in arguments.fields.values()], {})
    context, signature = done.target_context, done.signature
    entry = context.create_module("entry")
    run = ir.Function(entry, ir.FunctionType(ir.IntType(32), [_WORD.as_pointer()] * 2), "run")
    builder, (words, result) = ir.IRBuilder(run.append_basic_block()), run.args
    words.attributes.dereferenceable = 8 * arguments.size
    values = [_field(context, builder, arguments, words, name) for name in arguments.fields]
    status, value = context.call_internal_no_propagate(builder, done.fndesc, signature, values)
    if signature.return_type != types.none:
        builder.store(context.cast(builder, value, signature.return_type, types.int64), result)
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    module = llvm.parse_assembly(str(entry))
    for part in _modules(done.library, set()):
        module.link_in(part)
    return module


def _modules(library: Any, seen: set[Any]) -> Iterator[Any]:
    """Callers come first, since the linker takes a part of Numba's own only once it is wanted."""
    seen.add(library)
    if not isinstance(library, _Unlinked):
        yield library._get_module_for_linking().clone()
        return
    yield from map(llvm.parse_assembly, library.sources)
    for callee in library.callees:
        if callee not in seen or not isinstance(callee, _Unlinked):
            yield from _modules(callee, seen)
