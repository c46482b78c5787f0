"""One pass over each scan's heat map, with a heap of the best peaks so far. Few cells beat the worst of those."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import MOST_LANES
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import fill_row, without_lowest_bit
from driveops.cpu.vector import Buffer, Vector, cast, clear, flag_bits, lanes, load, lowest_bit, splat, store, where
from driveops.ops.heatmap import plan as cpu_plan
from driveops.ops.heatmap.geometry import CODE_COLUMNS, cell_size


class _Sizes(NamedTuple):
    classes: int
    height: int
    width: int
    reach: int  # Of a peak's window, to each side.
    columns: int  # Of a code.
    slots: int  # For the peaks of a scan.


def decode_heatmap(
    outputs: tuple[Tensor, ...], heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int
) -> None:
    if count == 0:
        return
    _, classes, height, width = heatmap.shape
    reach = min(kernel_size // 2, max(height, width))
    sizes = _Sizes(classes, height, width, reach, columns=codes.shape[1], slots=count)
    frame = (bounds[0], bounds[1], *cell_size(bounds, width, height))
    dtype = compute_dtype(heatmap.dtype)
    tallest = Scratch(width + 2 * reach + MOST_LANES, dtype)
    ranks = Scratch(count, dtype)
    places = Scratch(count, torch.int64)
    plan = cpu_plan.decode_heatmap(settings.current_platform(), heatmap)
    _decode(plan, heatmap.contiguous(), codes, codes.stride(), sizes, frame, tallest, ranks, places, *outputs)


@inline
def _ranks(row: Buffer, column: int, width: int) -> Vector:
    """NaN ranks as +∞, and what is beyond the row as −∞."""
    values = load(row, column, width - column, -math.inf)
    return where(values != values, math.inf, values)


@inline
def _larger(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inline
def _is_worse(rank: float, place: int, other_rank: float, other_place: int) -> bool:
    return (rank < other_rank) | ((rank == other_rank) & (place > other_place))


@helper
def _replace_worst(ranks: Buffer, places: Buffer, size: int, rank: float, place: int) -> None:
    """In a binary heap of `size` peaks whose first is the worst."""
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        sibling = min(child + 1, size - 1)
        child += _is_worse(ranks[sibling], places[sibling], ranks[child], places[child])  # The worse, with no branch.
        if not _is_worse(ranks[child], places[child], rank, place):
            break
        ranks[hole] = ranks[child]
        places[hole] = places[child]
        hole = child
    ranks[hole] = rank
    places[hole] = place


@inline
def _offer_line(
    plane: Buffer, line: int, first_place: int, sizes: _Sizes, tallest: Buffer, ranks: Buffer, places: Buffer
) -> None:
    """Puts one line's peaks on the heap. `tallest` gets each column's maximum within reach, between margins of −∞."""
    width = sizes.width
    for column in range(0, width, lanes(plane)):
        best = splat(plane, -math.inf)
        for near in range(max(0, line - sizes.reach), min(sizes.height, line + sizes.reach + 1)):
            best = _larger(best, _ranks(plane + near * width, column, width))
        store(tallest, sizes.reach + column, best)
    row = plane + line * width
    for column in range(0, width, lanes(plane)):
        own = _ranks(row, column, width)
        is_peak = own > ranks[0]
        for shift in range(2 * sizes.reach + 1):
            is_peak &= own >= load(tallest, column + shift)
        found = flag_bits(is_peak)
        while found:
            at = column + lowest_bit(found)
            found = without_lowest_bit(found)
            rank = cast(plane, math.inf) if math.isnan(row[at]) else row[at]
            if rank > ranks[0]:  # Of equals, the earlier one stays.
                _replace_worst(ranks, places, sizes.slots, rank, first_place + line * width + at)


@inline
def _write_box(code: Buffer, step: int, columns: int, x: int, y: int, frame: tuple[float, ...], box: Buffer) -> None:
    """From a code whose values are `step` apart, at cell (x, y)."""
    low_x, low_y, size_x, size_y = frame
    box[0] = (cast(box, x) + code[0]) * cast(box, size_x) + cast(box, low_x)
    box[1] = (cast(box, y) + code[step]) * cast(box, size_y) + cast(box, low_y)
    box[2] = code[2 * step]
    for side in range(3, 6):
        box[side] = math.exp(code[side * step])
    box[6] = math.atan2(code[6 * step], code[7 * step])
    for extra in range(CODE_COLUMNS, columns):
        box[extra - 1] = code[extra * step]


@kernel
def _decode(
    share: Share,
    heatmap: Buffer,
    codes: Buffer,
    code_strides: tuple[int, int, int, int],
    sizes: _Sizes,
    frame: tuple[float, ...],
    tallest: Buffer,
    ranks: Buffer,
    places: Buffer,
    boxes: Buffer,
    scores: Buffer,
    labels: Buffer,
) -> None:
    """`frame` is the map's lower corner and the size of a cell. A place is an index into a scan's heat map, or −1."""
    scan_stride, code_stride, line_stride, cell_stride = code_strides
    area = sizes.height * sizes.width
    fill_row(tallest, -math.inf, sizes.width + 2 * sizes.reach + MOST_LANES)
    for scan in range(share.start, share.stop):
        heat = heatmap + scan * sizes.classes * area
        for slot in range(sizes.slots):
            ranks[slot] = -math.inf
            places[slot] = -1
        for label in range(sizes.classes):
            for line in range(sizes.height):
                _offer_line(heat + label * area, line, label * area, sizes, tallest, ranks, places)

        for slot in range(sizes.slots - 1, -1, -1):  # The worst leaves the heap first.
            place = places[0]
            _replace_worst(ranks, places, slot, ranks[slot], places[slot])
            row = scan * sizes.slots + slot
            box = boxes + row * (sizes.columns - 1)
            if place < 0:
                clear(box, sizes.columns - 1)
                scores[row] = -math.inf
                labels[row] = -1
                continue
            label, cell = divmod(place, area)
            y, x = divmod(cell, sizes.width)
            code = codes + (scan * scan_stride + y * line_stride + x * cell_stride)
            _write_box(code, code_stride, sizes.columns, x, y, frame, box)
            scores[row] = heat[place]
            labels[row] = label
