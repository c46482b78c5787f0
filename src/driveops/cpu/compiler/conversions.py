"""Conversions between what a buffer stores and what a kernel computes in, for scalars and vectors alike."""

from typing import Any

import torch
from llvmlite import ir

from driveops.cpu import target
from driveops.cpu.compiler.types import F32, I16, I32, BufferType, Emitter, suffix


def widen(emit: Emitter, buffer: BufferType, stored: Any) -> Any:
    builder, like = emit.builder, _Like(stored)
    if buffer.dtype is torch.bfloat16:
        return builder.bitcast(builder.shl(builder.zext(stored, like.of(I32)), like.int(16)), like.of(F32))
    if buffer.dtype is torch.float16:
        if _converts_f16():
            return builder.fpext(builder.bitcast(stored, like.of(ir.HalfType())), like.of(F32))
        return _widen_f16_by_hand(emit, stored)
    if buffer.dtype is torch.int32:
        return builder.sext(stored, like.of(ir.IntType(64)))
    return stored


def narrow(emit: Emitter, buffer: BufferType, value: Any) -> Any:
    """Rounds to nearest, ties to even."""
    builder, like = emit.builder, _Like(value)
    if buffer.dtype is torch.bfloat16:
        bits = builder.bitcast(value, like.of(I32))
        odd = builder.and_(builder.lshr(bits, like.int(16)), like.int(1))
        rounded = builder.lshr(builder.add(builder.add(bits, like.int(0x7FFF)), odd), like.int(16))
        # Rounding a NaN's payload could carry into its exponent and sign.
        rounded = builder.select(builder.fcmp_unordered("uno", value, value), like.int(0x7FC0), rounded)
        return builder.trunc(rounded, like.of(I16))
    if buffer.dtype is torch.float16:
        if _converts_f16():
            return builder.bitcast(builder.fptrunc(value, like.of(ir.HalfType())), like.of(I16))
        return _narrow_f16_by_hand(emit, value)
    if buffer.dtype.is_floating_point or value.type == like.of(buffer.stored):
        return value
    convert = builder.trunc if isinstance(like.element, ir.IntType) else builder.fptosi
    return convert(value, like.of(buffer.stored))


def _converts_f16() -> bool:
    """Without the instructions LLVM would call a runtime library that is not there."""
    return target.current().has("f16c") or not target.current().is_x86


def _widen_f16_by_hand(emit: Emitter, stored: Any) -> Any:
    builder, like = emit.builder, _Like(stored)
    bits = builder.zext(stored, like.of(I32))
    magnitude = builder.shl(builder.and_(bits, like.int(0x7FFF)), like.int(13))
    # Scaling by 2¹¹² moves the exponent's bias from 15 to 127, and normalises subnormals.
    finite = builder.fmul(builder.bitcast(magnitude, like.of(F32)), like.float(2.0**112))
    is_special = builder.icmp_unsigned(">=", magnitude, like.int(0x7C00 << 13))
    special = builder.or_(magnitude, like.int(0x7F800000))
    sign = builder.shl(builder.and_(bits, like.int(0x8000)), like.int(16))
    unsigned = builder.select(is_special, special, builder.bitcast(finite, like.of(I32)))
    return builder.bitcast(builder.or_(unsigned, sign), like.of(F32))


def _narrow_f16_by_hand(emit: Emitter, value: Any) -> Any:
    builder, like = emit.builder, _Like(value)
    size = emit.intrinsic(f"llvm.fabs.{suffix(value.type)}", value.type, value)
    bits = builder.bitcast(size, like.of(I32))
    odd = builder.and_(builder.lshr(bits, like.int(13)), like.int(1))
    normal = builder.lshr(builder.add(builder.add(bits, like.int(0xFFF - (112 << 23))), odd), like.int(13))
    # Beside 0.5, one f32 step is one f16 subnormal step, so the addition does the rounding.
    subnormal = builder.sub(builder.bitcast(builder.fadd(size, like.float(0.5)), like.of(I32)), like.int(0x3F000000))
    result = builder.select(builder.fcmp_ordered("<", size, like.float(2.0**-14)), subnormal, normal)
    result = builder.select(builder.fcmp_ordered(">=", size, like.float(65536.0)), like.int(0x7C00), result)
    result = builder.select(builder.fcmp_unordered("uno", size, size), like.int(0x7E00), result)
    sign = builder.and_(builder.lshr(builder.bitcast(value, like.of(I32)), like.int(16)), like.int(0x8000))
    return builder.trunc(builder.or_(result, sign), like.of(I16))


class _Like:
    """Types and constants with as many lanes as a given value."""

    def __init__(self, value: Any) -> None:
        self.lanes = value.type.count if isinstance(value.type, ir.VectorType) else None
        self.element = value.type.element if self.lanes else value.type

    def of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def int(self, number: Any) -> Any:
        return self.of(I32)([number] * self.lanes if self.lanes else number)

    def float(self, number: Any) -> Any:
        return self.of(F32)([number] * self.lanes if self.lanes else number)
