"""Conversions between what a buffer stores and what a kernel computes in, for scalars and vectors alike."""

from typing import Any

import torch
from llvmlite import ir

from driveops.cpu import target
from driveops.cpu.compiler.types import F32, I16, I32, BufferType, Emitter, suffix

# bf16 is the upper half of an f32.
_HALF_BITS = 16
_BF16_NAN = 0x7FC0

# f16 has 13 fewer bits of mantissa than f32, and its exponent has a bias of 15 instead of 127.
_DROPPED_BITS = 13
_BIAS_DIFFERENCE = 127 - 15
_F16_SIGN = 0x8000
_F16_MAGNITUDE = 0x7FFF
_F16_INFINITY = 0x7C00
_F16_NAN = 0x7E00
_F16_LEAST_NORMAL = 2.0**-14
_F16_OVERFLOW = 2.0**16

_F32_MANTISSA_BITS = 23
_F32_INFINITY = 0x7F800000
_F32_ONE_HALF = 0x3F000000


def widen(emit: Emitter, buffer: BufferType, stored: Any) -> Any:
    """From the buffer's stored type to the one it is computed in, exactly."""
    builder = emit.builder
    like = _Like(stored)
    if buffer.dtype is torch.bfloat16:
        bits = builder.shl(builder.zext(stored, like.of(I32)), like.int(_HALF_BITS))
        return builder.bitcast(bits, like.of(F32))
    if buffer.dtype is torch.float16:
        if _converts_f16():
            return builder.fpext(builder.bitcast(stored, like.of(ir.HalfType())), like.of(F32))
        return _widen_f16_by_hand(emit, stored)
    if buffer.dtype in (torch.int32, torch.bool):
        return builder.sext(stored, like.of(ir.IntType(64)))
    return stored


def narrow(emit: Emitter, buffer: BufferType, value: Any) -> Any:
    """To the buffer's stored type. Rounds to nearest, ties to even."""
    builder = emit.builder
    like = _Like(value)
    if buffer.dtype is torch.bfloat16:
        rounded = _shift_rounding(builder, builder.bitcast(value, like.of(I32)), _HALF_BITS)
        # Rounding a NaN's payload could carry into its exponent and sign.
        rounded = builder.select(_is_nan(builder, value), like.int(_BF16_NAN), rounded)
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
    builder = emit.builder
    like = _Like(stored)
    bits = builder.zext(stored, like.of(I32))
    magnitude = builder.shl(builder.and_(bits, like.int(_F16_MAGNITUDE)), like.int(_DROPPED_BITS))
    # Scaling moves the exponent's bias, and normalises subnormals.
    finite = builder.fmul(builder.bitcast(magnitude, like.of(F32)), like.float(2.0**_BIAS_DIFFERENCE))
    is_infinite_or_nan = builder.icmp_unsigned(">=", magnitude, like.int(_F16_INFINITY << _DROPPED_BITS))
    infinite_or_nan = builder.or_(magnitude, like.int(_F32_INFINITY))
    sign = builder.shl(builder.and_(bits, like.int(_F16_SIGN)), like.int(_HALF_BITS))
    unsigned = builder.select(is_infinite_or_nan, infinite_or_nan, builder.bitcast(finite, like.of(I32)))
    return builder.bitcast(builder.or_(unsigned, sign), like.of(F32))


def _narrow_f16_by_hand(emit: Emitter, value: Any) -> Any:
    builder = emit.builder
    like = _Like(value)
    magnitude = emit.intrinsic(f"llvm.fabs.{suffix(value.type)}", value.type, value)
    rebiased = builder.sub(builder.bitcast(magnitude, like.of(I32)), like.int(_BIAS_DIFFERENCE << _F32_MANTISSA_BITS))
    normal = _shift_rounding(builder, rebiased, _DROPPED_BITS)
    # Beside 0.5, one f32 step is one f16 subnormal step, so the addition does the rounding.
    beside_one_half = builder.bitcast(builder.fadd(magnitude, like.float(0.5)), like.of(I32))
    subnormal = builder.sub(beside_one_half, like.int(_F32_ONE_HALF))

    is_subnormal = builder.fcmp_ordered("<", magnitude, like.float(_F16_LEAST_NORMAL))
    overflows = builder.fcmp_ordered(">=", magnitude, like.float(_F16_OVERFLOW))
    result = builder.select(is_subnormal, subnormal, normal)
    result = builder.select(overflows, like.int(_F16_INFINITY), result)
    result = builder.select(_is_nan(builder, magnitude), like.int(_F16_NAN), result)
    upper_half = builder.lshr(builder.bitcast(value, like.of(I32)), like.int(_HALF_BITS))
    sign = builder.and_(upper_half, like.int(_F16_SIGN))
    return builder.trunc(builder.or_(result, sign), like.of(I16))


def _shift_rounding(builder: Any, bits: Any, dropped: int) -> Any:
    """``bits >> dropped``, to nearest with ties to even: it adds just under a half, or a half if the rest is odd."""
    like = _Like(bits)
    is_odd = builder.and_(builder.lshr(bits, like.int(dropped)), like.int(1))
    just_under_half = like.int((1 << (dropped - 1)) - 1)
    return builder.lshr(builder.add(builder.add(bits, just_under_half), is_odd), like.int(dropped))


def _is_nan(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("uno", value, value)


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
