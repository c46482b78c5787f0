"""The primitives that work on vectors in registers."""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from driveops.cpu import target, vector
from driveops.cpu.compiler.types import I1, I32, I64, BufferType, Emitter, VectorType, primitive, suffix

_INSTRUCTIONS = {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
    operator.and_: "and_",
    operator.iand: "and_",
    operator.or_: "or_",
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _define_operator(function: Any) -> None:
    @primitive(function, (VectorType, VectorType), (VectorType, types.Number))
    def define(left: VectorType, right: Any) -> Any:
        def code(emit: Emitter, a: Any, b: Any) -> Any:
            builder = emit.builder
            b = emit.cast(b, right, left)
            if function in _INSTRUCTIONS:
                return getattr(builder, _INSTRUCTIONS[function])(a, b)
            # As in Python, NaN is unequal to everything and fails every other comparison.
            compare = builder.fcmp_unordered if function is operator.ne else builder.fcmp_ordered
            return compare(_COMPARISONS[function], a, b)

        result = left if function in _INSTRUCTIONS else VectorType(types.boolean, left.lanes)
        return result, code


for _function in (*_INSTRUCTIONS, *_COMPARISONS):
    _define_operator(_function)


@primitive(vector.lanes)
def _lanes(buffer: BufferType) -> Any:
    return types.int64, lambda emit, _: I64(buffer.lanes)


@primitive(vector.panel_width)
def _panel_width(buffer: BufferType) -> Any:
    return types.int64, lambda emit, _: I64(buffer.panel.lanes)


@primitive(vector.zero_panel)
def _zero_panel(buffer: BufferType) -> Any:
    return buffer.panel, lambda emit, _: buffer.panel.llvm(None)


@primitive(vector.first_half)
def _first_half(kind: VectorType) -> Any:
    half = VectorType(kind.element, kind.lanes // 2)
    return half, lambda emit, value: emit.shuffle(value, value, range(half.lanes))


@primitive(vector.splat)
def _splat(buffer: BufferType, number: Any) -> Any:
    return buffer.vector, lambda emit, _, value: emit.cast(value, number, buffer.vector)


@primitive(vector.lane_numbers)
def _lane_numbers(buffer: BufferType) -> Any:
    return buffer.vector, lambda emit, _: buffer.vector.llvm([float(lane) for lane in range(buffer.lanes)])


@primitive(vector.splat_index)
def _splat_index(buffer: BufferType, _: Any) -> Any:
    return VectorType(types.int64, buffer.lanes), lambda emit, _, value: emit.repeat(value, buffer.lanes)


@primitive(vector.cast)
def _cast(like: Any, number: Any) -> Any:
    wanted = like.computed if isinstance(like, BufferType) else like
    return wanted, lambda emit, _, value: emit.cast(value, number, wanted)


@primitive(vector.truncate)
def _truncate(_: Any) -> Any:
    return types.int64, lambda emit, value: emit.builder.fptosi(value, I64)


def multiply_add(emit: Emitter, a: Any, b: Any, c: Any) -> Any:
    if target.current().is_x86 and not target.current().has("fma"):
        return emit.builder.fadd(emit.builder.fmul(a, b), c)
    return emit.intrinsic(f"llvm.fma.{suffix(a.type)}", a.type, a, b, c)


@primitive(vector.fma)
def _fma(kind: VectorType, factor: Any, _: VectorType) -> Any:
    return kind, lambda emit, a, b, c: multiply_add(emit, a, emit.cast(b, factor, kind), c)


@primitive(vector.floor)
def _floor(kind: Any) -> Any:
    return kind, lambda emit, value: emit.intrinsic(f"llvm.floor.{suffix(value.type)}", value.type, value)


@primitive(vector.absolute)
def _absolute(kind: VectorType) -> Any:
    return kind, lambda emit, value: emit.intrinsic(f"llvm.fabs.{suffix(value.type)}", value.type, value)


@primitive(vector.where)
def _where(_: VectorType, first: Any, second: Any) -> Any:
    kind = first if isinstance(first, VectorType) else second

    def code(emit: Emitter, flags: Any, a: Any, b: Any) -> Any:
        return emit.builder.select(flags, emit.cast(a, first, kind), emit.cast(b, second, kind))

    return kind, code


def _define_reduction(function: Any, join: Any) -> None:
    """Joins a vector's two halves, again and again, until one lane is left."""

    @primitive(function)
    def define(kind: VectorType) -> Any:
        def code(emit: Emitter, value: Any) -> Any:
            while (half := value.type.count // 2) > 0:
                low, high = (emit.shuffle(value, value, range(start, start + half)) for start in (0, half))
                value = join(emit.builder, low, high)
            return emit.builder.extract_element(value, I32(0))

        return kind.element, code


_define_reduction(vector.sum_lanes, lambda builder, a, b: builder.fadd(a, b))
_define_reduction(vector.max_lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@primitive(vector.flag_bits)
def _flag_bits(kind: VectorType) -> Any:
    return types.int64, lambda emit, flags: emit.builder.zext(emit.builder.bitcast(flags, ir.IntType(kind.lanes)), I64)


@primitive(vector.lowest_bit)
def _lowest_bit(_: Any) -> Any:
    zero_is_undefined = I1(0)
    return types.int64, lambda emit, bits: emit.builder.cttz(bits, zero_is_undefined)


@primitive(vector.count_bits)
def _count_bits(_: Any) -> Any:
    return types.int64, lambda emit, bits: emit.builder.ctpop(bits)


@primitive(vector.deinterleave)
def _deinterleave(kind: VectorType, _: VectorType) -> Any:
    pair = types.UniTuple(kind, 2)

    def code(emit: Emitter, first: Any, second: Any) -> Any:
        halves = [emit.shuffle(first, second, range(start, 2 * kind.lanes, 2)) for start in (0, 1)]
        return emit.context.make_tuple(emit.builder, pair, halves)

    return pair, code


@primitive(vector.interleave)
def _interleave(*kinds: VectorType) -> Any:
    lanes = kinds[0].lanes
    ways = len(kinds)

    def code(emit: Emitter, *values: Any) -> Any:
        # A shuffle takes two operands of one size, so join pairs until two are left.
        parts = list(values)
        while len(parts) > 2:
            if len(parts) % 2:
                parts.append(parts[-1])
            parts = [emit.join(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return emit.shuffle(parts[0], parts[1], (way * lanes + lane for lane in range(lanes) for way in range(ways)))

    return VectorType(kinds[0].element, lanes * ways), code


@primitive(vector.shift_in)
def _shift_in(kind: VectorType, _: VectorType) -> Any:
    return kind, lambda emit, previous, value: emit.shuffle(previous, value, range(kind.lanes - 1, 2 * kind.lanes - 1))
