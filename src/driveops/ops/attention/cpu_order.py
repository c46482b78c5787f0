"""An order for a head's queries in which those that follow one another sample nearby pixels.

Large maps and their gradients do not fit the cache, and scattered queries would fetch every corner from beyond it. So
queries are sorted along a Z curve, by the middle of their samples on the first level. The order depends on the
arguments alone, so the sums that follow it are the same bits on any number of cores.
"""

import torch

from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.vector import Buffer, cast, clear, lanes, prefetch, sum_lanes, truncate
from driveops.ops.attention.cpu_samples import load_pairs
from driveops.ops.attention.sizes import Sizes

QUERIES_AHEAD = 4  # How far the kernels prefetch.

_SIDE = 32  # Of the grid of bins that the curve runs through.
_BINS = _SIDE * _SIDE
_SMALLEST_SORTED = 1 << 17  # Elements of a head's maps. Fewer stay in the cache in any order.
_KEYS_AHEAD = 16


def order_scratch(sizes: Sizes) -> Scratch:
    return Scratch(2 * sizes.queries + QUERIES_AHEAD + _BINS, torch.int64)


@helper
def order_queries(sizes: Sizes, locations: Buffer, count: int, order: Buffer) -> None:
    """Lists 0 … count − 1 in `order`, and then QUERIES_AHEAD zeros. `locations` starts at the head's, of query 0."""
    clear(order + count, QUERIES_AHEAD)
    if sizes.rows * sizes.channels < _SMALLEST_SORTED or sizes.levels * sizes.points == 0:
        for query in range(count):
            order[query] = query
        return
    bins = order + (count + QUERIES_AHEAD)
    starts = bins + count
    clear(starts, _BINS)
    pitch = 2 * sizes.heads * sizes.levels * sizes.points
    scale = cast(locations, _SIDE / min(sizes.points, lanes(locations)))
    for query in range(count):
        prefetch(locations, (query + _KEYS_AHEAD) * pitch)
        u, v = load_pairs(locations + query * pitch, 0, sizes.points)
        column = _bin_along(sum_lanes(u) * scale)
        row = _bin_along(sum_lanes(v) * scale)
        bins[query] = _spread_bits(column) + 2 * _spread_bits(row)
        starts[bins[query]] += 1
    total = 0
    for index in range(_BINS):
        size = starts[index]
        starts[index] = total
        total += size
    for query in range(count):
        order[starts[bins[query]]] = query
        starts[bins[query]] += 1


@inline
def _bin_along(position: float) -> int:
    """The nearest one, and 0 for NaN."""
    if position >= _SIDE:
        return _SIDE - 1
    return truncate(position) if position > 0 else 0


@inline
def _spread_bits(number: int) -> int:
    """Moves bit i of a byte to bit 2·i."""
    number = (number | number << 4) & 0x0F0F
    number = (number | number << 2) & 0x3333
    return (number | number << 1) & 0x5555
