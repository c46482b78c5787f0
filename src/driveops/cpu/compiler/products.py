"""The primitives of the matrix micro-kernels. bf16 factors go to AVX-512's dot product, two steps at a time."""

from typing import Any

import torch
from llvmlite import ir
from numba import types

from driveops.cpu import vector
from driveops.cpu.compiler.access import ANY_ALIGNMENT, Memory
from driveops.cpu.compiler.arithmetic import multiply_add
from driveops.cpu.compiler.conversions import narrow, widen
from driveops.cpu.compiler.types import F32, I1, I32, I64, BufferType, Emitter, VectorType, primitive, suffix

_LANES = 16  # Of the instruction.


class _BFloat16(ir.Type):
    """llvmlite lacks LLVM's `bfloat`."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat16(), 2 * _LANES)
_SUMS = ir.VectorType(F32, _LANES)


def _is_paired(factors: BufferType) -> bool:
    return factors.dtype is torch.bfloat16


@primitive(vector.steps_at_once)
def _steps_at_once(factors: BufferType) -> Any:
    return types.int64, lambda emit, _: I64(2 if _is_paired(factors) else 1)


@primitive(vector.store_step)
def _store_step(factors: BufferType, _step: Any, _pitch: Any, _column: Any, kind: VectorType) -> Any:
    def code(emit: Emitter, value: Any, step: Any, pitch: Any, column: Any, contents: Any) -> None:
        builder = emit.builder
        memory = Memory(emit, factors, value)
        stored = narrow(emit, factors, contents)
        if not _is_paired(factors):
            memory.write(builder.add(builder.mul(step, pitch), column), stored, kind.lanes)
            return
        width = 2 * kind.lanes
        first_step = builder.and_(step, I64(~1))
        index = builder.add(builder.mul(first_step, pitch), builder.mul(column, I64(2)))

        def write_first() -> None:
            beside_zeros = [lane // 2 + lane % 2 * kind.lanes for lane in range(width)]
            memory.write(index, emit.shuffle(stored, stored.type(None), beside_zeros), width)

        def write_second() -> None:
            doubled = emit.shuffle(stored, stored, [lane // 2 for lane in range(width)])
            odd_lanes = ir.VectorType(I1, width)([lane % 2 for lane in range(width)])
            pointer = memory.address(index, I64(width), width)
            name = f"llvm.masked.store.{suffix(doubled.type)}.p0"
            emit.intrinsic(name, ir.VoidType(), doubled, pointer, ANY_ALIGNMENT, odd_lanes)

        emit.choose(builder.icmp_signed("==", step, first_step), write_first, write_second)

    return types.none, code


@primitive(vector.load_steps)
def _load_steps(factors: BufferType, _: Any, like: VectorType) -> Any:
    kind = VectorType(factors.computed, like.lanes)

    def code(emit: Emitter, value: Any, index: Any, _: Any) -> Any:
        memory = Memory(emit, factors, value)
        if _is_paired(factors):  # The bits of each pair travel as one float.
            return emit.builder.bitcast(memory.read(index, 2 * like.lanes), kind.llvm)
        return widen(emit, factors, memory.read(index, like.lanes))

    return kind, code


@primitive(vector.multiply_steps)
def _multiply_steps(_right: VectorType, left: BufferType, _index: Any, kind: VectorType) -> Any:
    def code(emit: Emitter, right: Any, value: Any, index: Any, total: Any) -> Any:
        builder = emit.builder
        memory = Memory(emit, left, value)
        if not _is_paired(left):
            return multiply_add(emit, right, emit.repeat(widen(emit, left, memory.read(index)), kind.lanes), total)
        pair = builder.bitcast(memory.read(index, 2), I32)
        pairs = builder.bitcast(emit.repeat(pair, _LANES), _PAIRS)
        parts = []
        for first in range(0, kind.lanes, _LANES):
            lanes = range(first, first + _LANES)
            columns = builder.bitcast(emit.shuffle(right, right, lanes), _PAIRS)
            sums = emit.shuffle(total, total, lanes)
            parts.append(emit.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", _SUMS, sums, columns, pairs))
        return emit.join(*parts)

    return kind, code
