"""The primitives that read and write buffers. Every access goes through `Memory.address`."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from driveops.cpu import target, vector
from driveops.cpu.compiler.conversions import narrow, widen
from driveops.cpu.compiler.types import I8, I32, I64, BufferType, Emitter, VectorType, primitive, suffix

ANY_ALIGNMENT = I32(1)


class Memory:
    """A buffer value, at the place where code is being emitted."""

    def __init__(self, emit: Emitter, kind: BufferType, value: Any) -> None:
        self.emit = emit
        self.builder = emit.builder
        self.kind = kind
        self.data, self.lowest, self.end = (emit.builder.extract_value(value, field) for field in range(3))

    def unchecked_address(self, index: Any) -> Any:
        return self.builder.gep(self.builder.bitcast(self.data, self.kind.stored.as_pointer()), [index])

    def address(self, index: Any, count: Any, lanes: int | None = None) -> Any:
        """Where `count` elements are about to be accessed, as a pointer to one of them or to `lanes`."""
        builder = self.builder
        if target.current().check_bounds:
            below = builder.icmp_signed("<", index, self.lowest)
            beyond = builder.icmp_signed(">", builder.add(index, count), self.end)
            with builder.if_then(builder.and_(builder.or_(below, beyond), builder.icmp_signed(">", count, I64(0)))):
                self.emit.context.call_conv.return_user_exc(builder, IndexError)
        pointer = self.unchecked_address(index)
        return builder.bitcast(pointer, ir.VectorType(self.kind.stored, lanes).as_pointer()) if lanes else pointer

    def read(self, index: Any, lanes: int | None = None) -> Any:
        """Elements as they are stored."""
        return self.builder.load(self.address(index, I64(lanes or 1), lanes), align=self.kind.dtype.itemsize)

    def write(self, index: Any, stored: Any, lanes: int | None = None) -> None:
        self.builder.store(stored, self.address(index, I64(lanes or 1), lanes), align=self.kind.dtype.itemsize)

    def read_some(self, index: Any, count: Any, lanes: int) -> Any:
        """The first `count` lanes, 0 ≤ count < lanes; the others are unspecified."""
        stored = ir.VectorType(self.kind.stored, lanes)

        def masked() -> Any:
            pointer = self.address(index, count, lanes)
            flags = _first_lanes(self.emit, count, lanes)
            name = f"llvm.masked.load.{suffix(stored)}.p0"
            return self.emit.intrinsic(name, stored, pointer, ANY_ALIGNMENT, flags, stored(None))

        if target.current().has("avx512bw"):
            return masked()
        # AVX's masked loads tripled the time of short rows on AMD, so they are kept for the very end of the buffer.
        fits = self.builder.icmp_signed("<=", self.builder.add(index, I64(lanes)), self.end)
        fits = self.builder.and_(fits, self.builder.icmp_signed(">=", index, self.lowest))
        at_the_end = masked if self._has_masked_moves() else lambda: self._read_by_loop(index, count, lanes)
        return self.emit.choose(fits, lambda: self.read(index, lanes), at_the_end)

    def write_some(self, index: Any, stored: Any, count: Any, lanes: int) -> None:
        """Writes the first `count` lanes, 0 ≤ count < lanes."""
        if target.current().has("avx512bw"):  # AVX has masked stores too, but AMD's take dozens of cycles.
            pointer = self.address(index, count, lanes)
            flags = _first_lanes(self.emit, count, lanes)
            name = f"llvm.masked.store.{suffix(stored.type)}.p0"
            self.emit.intrinsic(name, ir.VoidType(), stored, pointer, ANY_ALIGNMENT, flags)
            return
        # One plain store for each set bit of the count, largest first.
        builder = self.builder
        piece = 1 << ((lanes - 1).bit_length() - 1)  # The largest power of two below `lanes`.
        while piece:
            wanted = builder.icmp_signed("!=", builder.and_(count, I64(piece)), I64(0))
            with builder.if_then(wanted):
                self.write(index, self.emit.shuffle(stored, stored, range(piece)), piece)
            index = builder.add(index, builder.and_(count, I64(piece)))
            unwritten = self.emit.shuffle(stored, stored, range(piece, piece + lanes))
            stored = builder.select(wanted, unwritten, stored)
            piece //= 2

    def _read_by_loop(self, index: Any, count: Any, lanes: int) -> Any:
        builder = self.builder
        slot = cgutils.alloca_once_value(builder, ir.VectorType(self.kind.stored, lanes)(None))
        with cgutils.for_range(builder, count) as loop:
            element = self.read(builder.add(index, loop.index))
            builder.store(builder.insert_element(builder.load(slot), element, loop.index), slot)
        return builder.load(slot)

    def _has_masked_moves(self) -> bool:
        return self.kind.dtype.itemsize > 2 and target.current().has("avx")


def _first_lanes(emit: Emitter, count: Any, lanes: int) -> Any:
    """Flags that are set in the first `count` lanes."""
    positions = ir.VectorType(I32, lanes)(list(range(lanes)))
    return emit.builder.icmp_signed("<", positions, emit.repeat(emit.builder.trunc(count, I32), lanes))


def _at_least_zero(builder: Any, count: Any) -> Any:
    return builder.select(builder.icmp_signed("<", count, I64(0)), I64(0), count)


@primitive(operator.add, (BufferType, types.Integer))
def _advance(buffer: BufferType, _: Any) -> Any:
    def code(emit: Emitter, value: Any, elements: Any) -> Any:
        builder = emit.builder
        memory = Memory(emit, buffer, value)
        data = builder.bitcast(memory.unchecked_address(elements), memory.data.type)
        fields = (data, builder.sub(memory.lowest, elements), builder.sub(memory.end, elements))
        return cgutils.pack_struct(builder, fields)

    return buffer, code


@primitive(operator.getitem, (BufferType, types.Integer))
def _get(buffer: BufferType, _: Any) -> Any:
    return buffer.computed, lambda emit, value, index: widen(emit, buffer, Memory(emit, buffer, value).read(index))


@primitive(operator.setitem, (BufferType, types.Integer, types.Number))
def _set(buffer: BufferType, _: Any, number: Any) -> Any:
    def code(emit: Emitter, value: Any, index: Any, item: Any) -> None:
        Memory(emit, buffer, value).write(index, narrow(emit, buffer, emit.cast(item, number, buffer.computed)))

    return types.none, code


@primitive(vector.load)
def _load(buffer: BufferType, _index: Any, _count: Any = None, fill_type: Any = None) -> Any:
    def code(emit: Emitter, value: Any, index: Any, count: Any = None, fill: Any = None) -> Any:
        builder = emit.builder
        memory = Memory(emit, buffer, value)
        lanes = buffer.lanes

        def whole() -> Any:
            return widen(emit, buffer, memory.read(index, lanes))

        def some() -> Any:
            valid = _at_least_zero(builder, count)
            rest = buffer.vector.llvm(None) if fill is None else emit.cast(fill, fill_type, buffer.vector)
            loaded = widen(emit, buffer, memory.read_some(index, valid, lanes))
            return builder.select(_first_lanes(emit, valid, lanes), loaded, rest)

        return whole() if count is None else emit.choose(builder.icmp_signed(">=", count, I64(lanes)), whole, some)

    return buffer.vector, code


@primitive(vector.store)
def _store(buffer: BufferType, _index: Any, kind: VectorType, _count: Any = None) -> Any:
    def code(emit: Emitter, value: Any, index: Any, contents: Any, count: Any = None) -> None:
        builder = emit.builder
        memory = Memory(emit, buffer, value)
        stored = narrow(emit, buffer, contents)
        if count is None:
            memory.write(index, stored, kind.lanes)
        else:
            emit.choose(
                builder.icmp_signed(">=", count, I64(kind.lanes)),
                lambda: memory.write(index, stored, kind.lanes),
                lambda: memory.write_some(index, stored, _at_least_zero(builder, count), kind.lanes),
            )

    return types.none, code


@primitive(vector.load_like)
def _load_like(buffer: BufferType, _: Any, like: VectorType) -> Any:
    def code(emit: Emitter, value: Any, index: Any, _: Any) -> Any:
        return widen(emit, buffer, Memory(emit, buffer, value).read(index, like.lanes))

    return VectorType(buffer.computed, like.lanes), code


@primitive(vector.load_strided)
def _load_strided(buffer: BufferType, *_: Any) -> Any:
    def code(emit: Emitter, value: Any, index: Any, stride: Any, count: Any) -> Any:
        builder = emit.builder
        memory = Memory(emit, buffer, value)

        def gather(positions: list[Any]) -> Any:
            gathered = ir.VectorType(buffer.stored, buffer.lanes)(ir.Undefined)
            for lane, position in enumerate(positions):
                element = memory.read(builder.add(index, builder.mul(position, stride)))
                gathered = builder.insert_element(gathered, element, I32(lane))
            return gathered

        def clamped() -> Any:
            last = builder.sub(count, I64(1))
            return gather([builder.select(builder.icmp_signed("<", lane, last), lane, last) for lane in every_lane])

        every_lane = [I64(lane) for lane in range(buffer.lanes)]
        is_whole = builder.icmp_signed(">=", count, I64(buffer.lanes))
        return widen(emit, buffer, emit.choose(is_whole, lambda: gather(every_lane), clamped))

    return buffer.vector, code


@primitive(vector.load_triples)
def _load_triples(buffer: BufferType, *_: Any) -> Any:
    triple = types.UniTuple(buffer.vector, 3)
    lanes = buffer.lanes

    def code(emit: Emitter, value: Any, index: Any, stride: Any) -> Any:
        builder = emit.builder
        memory = Memory(emit, buffer, value)
        rows = [memory.read(builder.add(index, builder.mul(I64(lane), stride)), 4) for lane in range(lanes)]
        rows = [widen(emit, buffer, row) for row in rows]
        if lanes < 4:  # The transposition takes four rows.
            rows *= 2
        columns = _first_three_columns(emit, rows)
        return emit.context.make_tuple(builder, triple, [emit.shuffle(each, each, range(lanes)) for each in columns])

    return triple, code


def _first_three_columns(emit: Emitter, rows: list[Any]) -> tuple[Any, Any, Any]:
    """From rows of (x, y, z, w), a multiple of four of them, a vector of every x, one of every y and one of every z.

    Shuffles within groups of four lanes are the cheap ones. So the rows are laid into four vectors, a row to each
    group, and all the 4 × 4 squares that this makes are transposed at once.
    """

    def shuffle_groups(first: Any, second: Any, picks: tuple[int, ...]) -> Any:
        """In each group, picks 0 to 3 are from `first` and 4 to 7 from `second`."""
        lanes = first.type.count
        offsets = [pick if pick < 4 else lanes + pick - 4 for pick in picks]
        return emit.shuffle(first, second, [group + offset for group in range(0, lanes, 4) for offset in offsets])

    row0, row1, row2, row3 = (emit.join(*rows[first::4]) for first in range(4))
    xy01 = shuffle_groups(row0, row1, (0, 4, 1, 5))  # x0 x1 y0 y1
    xy23 = shuffle_groups(row2, row3, (0, 4, 1, 5))
    zw01 = shuffle_groups(row0, row1, (2, 6, 3, 7))  # z0 z1 w0 w1
    zw23 = shuffle_groups(row2, row3, (2, 6, 3, 7))
    x = shuffle_groups(xy01, xy23, (0, 1, 4, 5))
    y = shuffle_groups(xy01, xy23, (2, 3, 6, 7))
    z = shuffle_groups(zw01, zw23, (0, 1, 4, 5))
    return x, y, z


@primitive(vector.transpose_block)
def _transpose_block(source: BufferType, _source_stride: Any, into: BufferType, _target_stride: Any) -> Any:
    def code(emit: Emitter, source_value: Any, source_stride: Any, into_value: Any, into_stride: Any) -> None:
        builder = emit.builder
        side = source.lanes
        reader = Memory(emit, source, source_value)
        writer = Memory(emit, into, into_value)
        rows = [widen(emit, source, reader.read(builder.mul(I64(row), source_stride), side)) for row in range(side)]
        # Swap the off-diagonal halves of ever smaller squares. `n & half` tells whether row or lane n is in its
        # square's second half, and a shuffle numbers the lower row's lanes from `side` on.
        half = side // 2
        while half:
            upper = [side + lane - half if lane & half else lane for lane in range(side)]
            lower = [side + lane if lane & half else lane + half for lane in range(side)]
            upper_rows = [row for row in range(side) if not row & half]
            for row in upper_rows:
                pair = rows[row], rows[row + half]
                rows[row] = emit.shuffle(*pair, upper)
                rows[row + half] = emit.shuffle(*pair, lower)
            half //= 2
        for row in range(side):
            writer.write(builder.mul(I64(row), into_stride), narrow(emit, into, rows[row]), side)

    return types.none, code


@primitive(vector.clear)
def _clear(buffer: BufferType, _: Any) -> Any:
    def code(emit: Emitter, value: Any, count: Any) -> None:
        count = _at_least_zero(emit.builder, count)
        start = Memory(emit, buffer, value).address(I64(0), count)
        cgutils.memset(emit.builder, start, emit.builder.mul(count, I64(buffer.dtype.itemsize)), 0)

    return types.none, code


@primitive(vector.prefetch)
def _prefetch(buffer: BufferType, _: Any) -> Any:
    def code(emit: Emitter, value: Any, index: Any) -> None:
        pointer = emit.builder.bitcast(Memory(emit, buffer, value).unchecked_address(index), I8.as_pointer())
        for_reading = I32(0)
        into_every_cache = I32(3)
        of_data = I32(1)
        call = emit.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_every_cache, of_data)
        # Keeps LLVM from unrolling the loop. Unrolled, the micro-kernel's row pointers no longer fit the registers.
        call.attributes.add("convergent")

    return types.none, code
