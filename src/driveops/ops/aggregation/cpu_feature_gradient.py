"""The gradient of the features.

Samples are first filed in linked lists, by the cell of their top-left corner. Each feature row then collects from the
four cells around it. It is written once, by one core, and its terms come in the same order for any number of cores.
"""

from typing import NamedTuple

from driveops.cpu.bilinear import corner_weights, is_live, locate
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, cast, fma, lanes, load, store
from driveops.ops._shared.feature_maps.cpu import Map, position, read_map
from driveops.ops.aggregation.cpu_anchors import is_visible
from driveops.ops.aggregation.sizes import Sizes

_END = -1


class Lists(NamedTuple):
    """Entries number the B·A·P key points."""

    heads: Buffer  # (B, cells)
    links: Buffer  # (M·L, B·A·P): the entry after this one.
    cells: int


@kernel
def file_samples(share: Share, s: Sizes, table: Buffer, locations: Buffer, lists: Lists) -> None:
    per_batch = s.anchors * s.points
    for unit in range(share.start, share.stop):
        batch, index = divmod(unit, s.cameras * s.levels)
        map, camera = read_map(table, index), index // s.levels
        heads, links = lists.heads + (batch * lists.cells + map.first_cell), lists.links + index * s.batch * per_batch
        for cell_number in range((map.height + 1) * (map.width + 1)):
            heads[cell_number] = _END
        for entry in range(batch * per_batch, (batch + 1) * per_batch):
            view = entry * s.cameras + camera
            y, x = position(locations, view, map)
            if is_visible(locations, view) & is_live(y, x, map.height, map.width):
                cell = locate(y, x)
                cell_number = (cell.top + 1) * (map.width + 1) + cell.left + 1
                links[entry], heads[cell_number] = heads[cell_number], entry


@kernel
def collect(
    share: Share,
    s: Sizes,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    lists: Lists,
    grad: Buffer,
    grad_features: Buffer,
    sums: Buffer,
) -> None:
    unit = share.start
    while unit < share.stop:
        batch, first = divmod(unit, s.rows)
        count = min(share.tile, share.stop - unit, s.rows - first)
        fill_row(sums, 0.0, count * s.channels)
        for index in range(s.cameras * s.levels):  # Maps may overlap, and may leave rows out.
            map = read_map(table, index)
            heads = lists.heads + (batch * lists.cells + map.first_cell)
            links = lists.links + index * s.batch * s.anchors * s.points
            for row in range(max(first, map.first_row), min(first + count, map.first_row + map.height * map.width)):
                y, x = divmod(row - map.first_row, map.width)
                for corner in range(4):
                    entry = heads[(y + 1 - corner // 2) * (map.width + 1) + x + 1 - corner % 2]
                    while entry != _END:
                        _add_sample(
                            s, locations, weights, grad, entry, index, map, corner, sums + (row - first) * s.channels
                        )
                        entry = links[entry]
        copy_row(sums, grad_features + unit * s.channels, count * s.channels)
        unit += count


@inline
def _add_sample(
    s: Sizes,
    locations: Buffer,
    weights: Buffer,
    grad: Buffer,
    entry: int,
    index: int,
    map: Map,
    corner: int,
    total: Buffer,
) -> None:
    y, x = position(locations, entry * s.cameras + index // s.levels, map)
    blending = corner_weights(locate(y, x), cast(total, 1))[corner]
    factors = weights + (entry * s.cameras * s.levels + index) * s.groups
    incoming = grad + entry // s.points * s.channels
    width = s.channels // s.groups
    for group in range(s.groups):
        factor, stop = factors[group] * blending, (group + 1) * width
        for i in range(group * width, stop, lanes(total)):
            store(total, i, fma(load(incoming, i, stop - i), factor, load(total, i, stop - i)), stop - i)
