"""`exp` and `log1p` of vectors, from their series. LLVM's own would call the C library once for each lane."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from driveops.cpu import vector
from driveops.cpu.compiler.arithmetic import multiply_add
from driveops.cpu.compiler.types import Emitter, VectorType, primitive

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058277e-4


class _Format(NamedTuple):
    """A float's layout, and how many terms of each series reach its last bit."""

    bits: int
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {types.float32: _Format(32, 23, 127, 8, 5), types.float64: _Format(64, 52, 1023, 14, 11)}


class _Lanes:
    """Constants and views for one type of vector."""

    def __init__(self, emit: Emitter, kind: VectorType) -> None:
        self.emit = emit
        self.format = _FORMATS[kind.element]
        self.floats = kind.llvm
        self.integers = ir.VectorType(ir.IntType(self.format.bits), kind.lanes)

    def number(self, value: float) -> Any:
        return self.floats([value] * self.floats.count)

    def integer(self, value: int) -> Any:
        return self.integers([value] * self.integers.count)

    def bits_of(self, value: Any) -> Any:
        return self.emit.builder.bitcast(value, self.integers)

    def from_bits(self, bits: Any) -> Any:
        return self.emit.builder.bitcast(bits, self.floats)

    def replace(self, result: Any, tested: Any, comparison: str, bound: float, special: Any) -> Any:
        """`special` in the lanes where the comparison holds."""
        builder = self.emit.builder
        return builder.select(builder.fcmp_ordered(comparison, tested, self.number(bound)), special, result)

    def polynomial(self, value: Any, coefficients: Sequence[float]) -> Any:
        """The constant term comes first."""
        total = self.number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = multiply_add(self.emit, total, value, self.number(coefficient))
        return total


@primitive(vector.exp)
def _exp(kind: VectorType) -> Any:
    def code(emit: Emitter, x: Any) -> Any:
        """eˣ = 2ⁿ · eʳ, with n whole and |r| at most ln 2 / 2."""
        builder = emit.builder
        lanes = _Lanes(emit, kind)
        _, fraction_bits, bias, terms, _ = lanes.format
        # A sum of this size has no fraction, so adding rounds. Its lowest bits are then the exponent field of 2ⁿ.
        rounder = lanes.number(1.5 * 2**fraction_bits + bias)
        rounded = multiply_add(emit, x, lanes.number(1 / math.log(2)), rounder)
        whole = builder.fsub(rounded, rounder)
        rest = multiply_add(emit, whole, lanes.number(-_LN2_HIGH), x)
        rest = multiply_add(emit, whole, lanes.number(-_LN2_LOW), rest)
        power = lanes.from_bits(builder.shl(lanes.bits_of(rounded), lanes.integer(fraction_bits)))
        result = builder.fmul(lanes.polynomial(rest, [1 / math.factorial(term) for term in range(terms)]), power)
        result = lanes.replace(result, x, "<", (1 - bias) * math.log(2), lanes.number(0.0))
        return lanes.replace(result, x, ">", bias * math.log(2), lanes.number(math.inf))

    return kind, code


@primitive(vector.log1p)
def _log1p(kind: VectorType) -> Any:
    def code(emit: Emitter, x: Any) -> Any:
        """1 + x = 2ⁿ · (1 + f), with 1 + f from √½ to √2; and ln(1 + f) = 2 artanh(f / (2 + f))."""
        builder = emit.builder
        lanes = _Lanes(emit, kind)
        fraction_bits = lanes.integer(lanes.format.fraction_bits)
        total = lanes.bits_of(builder.fadd(x, lanes.number(1.0)))
        exponent = builder.ashr(builder.sub(total, lanes.bits_of(lanes.number(math.sqrt(0.5)))), fraction_bits)
        scaled = lanes.from_bits(builder.sub(total, builder.shl(exponent, fraction_bits)))
        whole = builder.sitofp(exponent, lanes.floats)
        # Where nothing was scaled, x itself has the digits that the sum lost.
        fraction = lanes.replace(builder.fsub(scaled, lanes.number(1.0)), whole, "==", 0.0, x)
        ratio = builder.fdiv(fraction, builder.fadd(fraction, lanes.number(2.0)))
        coefficients = [2 / (2 * term + 1) for term in range(lanes.format.log_terms)]
        series = builder.fmul(lanes.polynomial(builder.fmul(ratio, ratio), coefficients), ratio)
        result = multiply_add(emit, whole, lanes.number(math.log(2)), series)
        result = lanes.replace(x, x, "<", math.inf, result)  # NaN and infinity stay.
        return lanes.replace(result, x, "<=", -1.0, lanes.number(-math.inf))

    return kind, code
