"""The gradient of the features, without atomics.

A cell is the square between four neighbouring pixels. Samples are first put in buckets, one for each cell of each map.
Each feature row then collects from the four cells that it is a corner of. It is written once, by one core, and its
terms come in the same order for any number of cores.
"""

from typing import NamedTuple

from driveops.cpu.bilinear import corner_weights, is_live, locate
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import add_row, copy_row, fill_row, without_lowest_bit
from driveops.cpu.vector import Buffer, cast, fma, lanes, load, lowest_bit, store
from driveops.ops._shared.feature_maps.cpu import Map, position, read_map
from driveops.ops.aggregation.cpu_anchors import is_visible
from driveops.ops.aggregation.sizes import Sizes

_END_OF_LIST = -1


class Buckets(NamedTuple):
    """For each cell, a linked list of the key points that are sampled in it. They are numbered through all B·A·P."""

    heads: Buffer  # (B, cells): the first key point of each list.
    successors: Buffer  # (M·L, B·A·P): on each map, the key point after this one.
    cells: int  # Of all M·L maps.


@kernel
def bucket_samples(share: Share, sizes: Sizes, table: Buffer, locations: Buffer, buckets: Buckets) -> None:
    """For each of the B·M·L maps, empties its buckets, then puts each key point that it shows at the head of one."""
    points_per_batch = sizes.anchors * sizes.points
    for unit in range(share.start, share.stop):
        batch, map_index = divmod(unit, sizes.cameras * sizes.levels)
        map = read_map(table, map_index)
        camera = map_index // sizes.levels
        heads, successors = _buckets_of_map(sizes, buckets, batch, map_index, map)
        for bucket in range((map.height + 1) * (map.width + 1)):
            heads[bucket] = _END_OF_LIST
        for key_point in range(batch * points_per_batch, (batch + 1) * points_per_batch):
            view = key_point * sizes.cameras + camera
            y, x = position(locations, view, map)
            if is_visible(locations, view) & is_live(y, x, map.height, map.width):
                cell = locate(y, x)
                bucket = _bucket_at(map, cell.top, cell.left)
                successors[key_point] = heads[bucket]
                heads[bucket] = key_point


@kernel
def collect(
    share: Share,
    sizes: Sizes,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    buckets: Buckets,
    grad: Buffer,
    adds: bool,
    grad_features: Buffer,
    sums: Buffer,
) -> None:
    """Sums into each row of the (B, S, C) gradient the samples that it is a corner of.

    If it `adds` to the gradient, it touches only the rows that have a sample, which are the fewer. `sums` is (tile, C)
    scratch, and a tile has no more rows than an integer has bits.
    """
    unit = share.start
    while unit < share.stop:
        batch, first = divmod(unit, sizes.rows)
        count = min(share.tile, share.stop - unit, sizes.rows - first)
        fill_row(sums, 0.0, count * sizes.channels)
        sampled_rows = 0  # A bit for each.
        for map_index in range(sizes.cameras * sizes.levels):  # Maps may overlap, and may leave rows out.
            map = read_map(table, map_index)
            heads, successors = _buckets_of_map(sizes, buckets, batch, map_index, map)
            for row in range(max(first, map.first_row), min(first + count, map.first_row + map.height * map.width)):
                y, x = divmod(row - map.first_row, map.width)
                total = sums + (row - first) * sizes.channels
                for corner in range(4):  # The pixel is its cell's top left, top right, bottom left or bottom right.
                    key_point = heads[_bucket_at(map, y - corner // 2, x - corner % 2)]
                    while key_point != _END_OF_LIST:
                        _add_sample(sizes, locations, weights, grad, key_point, map_index, map, corner, total)
                        sampled_rows |= 1 << (row - first)
                        key_point = successors[key_point]
        into = grad_features + unit * sizes.channels
        if adds:
            while sampled_rows:
                offset = lowest_bit(sampled_rows) * sizes.channels
                add_row(sums + offset, into + offset, sizes.channels)
                sampled_rows = without_lowest_bit(sampled_rows)
        else:
            copy_row(sums, into, count * sizes.channels)
        unit += count


@inline
def _buckets_of_map(sizes: Sizes, buckets: Buckets, batch: int, map_index: int, map: Map) -> tuple[Buffer, Buffer]:
    """That map's part of the heads, and of the successors."""
    heads = buckets.heads + (batch * buckets.cells + map.first_cell)
    successors = buckets.successors + map_index * sizes.batch * sizes.anchors * sizes.points
    return heads, successors


@inline
def _bucket_at(map: Map, top: int, left: int) -> int:
    """The bucket of the cell with that top-left corner. The first is at (−1, −1), just off the map."""
    return (top + 1) * (map.width + 1) + left + 1


@inline
def _add_sample(
    sizes: Sizes,
    locations: Buffer,
    weights: Buffer,
    grad: Buffer,
    key_point: int,
    map_index: int,
    map: Map,
    corner: int,
    total: Buffer,
) -> None:
    """Adds to the (C,) total the gradient that a key point's sample on this map passes to one of its corners."""
    view = key_point * sizes.cameras + map_index // sizes.levels
    y, x = position(locations, view, map)
    corner_weight = corner_weights(locate(y, x), cast(total, 1))[corner]
    group_weights = weights + (key_point * sizes.cameras * sizes.levels + map_index) * sizes.groups
    incoming = grad + key_point // sizes.points * sizes.channels
    group_width = sizes.channels // sizes.groups
    for group in range(sizes.groups):
        factor = group_weights[group] * corner_weight
        stop = (group + 1) * group_width
        for channel in range(group * group_width, stop, lanes(total)):
            remaining = stop - channel
            updated = fma(load(incoming, channel, remaining), factor, load(total, channel, remaining))
            store(total, channel, updated, remaining)
