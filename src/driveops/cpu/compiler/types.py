"""Numba types for buffers and vectors, and the means to give a declaration in `cpu.vector` its code."""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from driveops.cpu import target

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

# How each dtype lies in memory, and the Numba type that it is computed in.
_ELEMENTS = {
    torch.float32: (F32, types.float32),
    torch.float64: (F64, types.float64),
    torch.float16: (I16, types.float32),
    torch.bfloat16: (I16, types.float32),
    torch.bool: (I8, types.int64),  # Only one element at a time.
    torch.int32: (I32, types.int64),
    torch.int64: (I64, types.int64),
}


class BufferType(types.Type):
    """A pointer, and the range of indices that are valid from it: from `lowest`, up to but without `end`."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.stored, self.computed = _ELEMENTS[dtype]
        self.lanes = target.current().lanes(dtype)
        super().__init__(f"Buffer[{dtype}]")

    @property
    def vector(self) -> "VectorType":
        return VectorType(self.computed, self.lanes)

    @property
    def panel(self) -> "VectorType":
        return VectorType(self.computed, target.current().panel_width(self.dtype))


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"Vector[{element} x {lanes}]")

    @property
    def llvm(self) -> Any:
        elements = {types.float32: F32, types.float64: F64, types.int64: I64, types.boolean: I1}
        return ir.VectorType(elements[self.element], self.lanes)


@register_model(BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, buffer: BufferType) -> None:
        super().__init__(manager, buffer, [("data", types.voidptr), ("lowest", types.int64), ("end", types.int64)])


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


class Emitter:
    """Numba's context and LLVM's builder at the place where a primitive is used."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        module = self.builder.module
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    def cast(self, value: Any, source: Any, wanted: Any) -> Any:
        """Converts between scalars, or repeats a scalar to a vector."""
        if not isinstance(wanted, VectorType):
            return self.context.cast(self.builder, value, source, wanted)
        if source == wanted:
            return value
        return self.repeat(self.context.cast(self.builder, value, source, wanted.element), wanted.lanes)

    def repeat(self, scalar: Any, lanes: int) -> Any:
        vector = self.builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, I32(0))
        return self.shuffle(vector, vector, [0] * lanes)

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        """Picks those lanes of the two vectors laid end to end."""
        order = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(order))

    def join(self, *vectors: Any) -> Any:
        """The vectors, a power of two of them, laid end to end."""
        if len(vectors) == 1:
            return vectors[0]
        first = self.join(*vectors[: len(vectors) // 2])
        second = self.join(*vectors[len(vectors) // 2 :])
        return self.shuffle(first, second, range(2 * first.type.count))

    def choose(self, condition: Any, usually: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """A branch, where `select` would run both sides. Returns the value of the side taken, if it has one."""
        arms = []
        with self.builder.if_else(condition, likely=True) as branches:
            for branch, emit in zip(branches, (usually, otherwise), strict=True):
                with branch:
                    arms.append((emit(), self.builder.block))
        usual_value, _ = arms[0]
        if usual_value is None:
            return None
        result = self.builder.phi(usual_value.type)
        for value, block in arms:
            result.add_incoming(value, block)
        return result


def suffix(llvm_type: Any) -> str:
    """How a type is spelled in an intrinsic's name."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return llvm_type.intrinsic_name


def primitive(declaration: Any, *patterns: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Implements `declaration`, for all arguments or for those that match one of the patterns of type classes.

    The decorated function takes the argument types. It returns the result type and ``code(emitter, *values)``.
    Integer arguments arrive as i64.
    """

    def register(define: Callable[..., Any]) -> Callable[..., Any]:
        def matches(arguments: list[Any]) -> bool:
            return not patterns or any(
                len(pattern) == len(arguments) and all(map(isinstance, arguments, pattern)) for pattern in patterns
            )

        class Template(AbstractTemplate):
            key = declaration

            def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
                plain = [
                    types.int64 if isinstance(each, types.Integer) else types.unliteral(each) for each in arguments
                ]
                if keywords or not matches(plain):
                    return None
                result_type, _ = define(*plain)
                return signature(result_type, *plain)

        def lower(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
            _, code = define(*call.args)
            result = code(Emitter(context, builder), *values)
            return context.get_dummy_value() if result is None else result

        infer_global(declaration)(Template)
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(declaration, *pattern)(lower)
        return define

    return register
