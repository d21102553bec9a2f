"""Numba's passes, cut down to what standalone kernels need, so that they compile sooner."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

# Those for inner functions, array expressions, `with`, and Numba's own inlining and unrolling.
_NEEDLESS = (
    *("InlineClosureLikes", "MakeFunctionToJitFunction", "InlineInlinables", "NopythonRewrites"),
    *("WithLifting", "FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass"),
)


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if step is NativeLowering else step, description)
            for step, description in manager.passes
            if step.__name__ not in _NEEDLESS
        ]
        manager.finalize()
        return [manager]


class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "netwright_lowering"

    @property
    def lowering_class(self) -> type:
        return _Lower


register_pass(mutates_CFG=True, analysis_only=False)(_Lowering)


class _Lower(Lower):  # type: ignore[misc]
    """Numba takes over fifty instructions to reach an element, which is half of all the IR."""

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if (place := self._element(array, index)) is None:
            return super().lower_getitem(result, expr, array, index, signature)
        item = self.typeof(array.name).dtype
        return self.context.cast(self.builder, self.builder.load(place), item, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (place := self._element(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        return self.builder.store(self._cast_var(value, self.typeof(array.name).dtype), place)

    def delvar(self, name: str) -> None:
        """No references are counted, so a variable's end needs no code."""

    def _element(self, array: Any, index: Any) -> Any:
        """The address of a number in a C-contiguous array; None for any other indexing."""
        context, builder = self.context, self.builder
        kind, key = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(key, types.BaseTuple)
        axes = list(key) if is_tuple else [key]
        if not (
            isinstance(kind, types.Array)
            and (kind.layout, kind.ndim) == ("C", len(axes))
            and isinstance(kind.dtype, types.Number)
            and all(isinstance(axis, types.Integer) for axis in axes)
        ):
            return None
        model, value = context.data_model_manager[kind], self.loadvar(array.name)
        given, shape = self.loadvar(index.name), model.get(builder, value, "shape")
        numbers, offset = (
            cgutils.unpack_tuple(builder, given, len(axes)) if is_tuple else [given],
            None,
        )
        for k, (axis, number) in enumerate(zip(axes, numbers, strict=True)):
            at = context.cast(builder, number, axis, types.intp if axis.signed else types.uintp)
            length = builder.extract_value(shape, k)
            if axis.signed:  # a negative index counts from the end
                is_negative = builder.icmp_signed("<", at, at.type(0))
                at = builder.select(is_negative, builder.add(at, length), at)
            offset = at if offset is None else builder.add(builder.mul(offset, length), at)
        return builder.gep(model.get(builder, value, "data"), [offset])
