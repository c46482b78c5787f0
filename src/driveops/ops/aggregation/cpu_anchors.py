"""The kernels in which each anchor's results have one owner: the output, and the locations' and weights' gradients.

A view is an index into (B, A, P, M): one key point, as one camera sees it. A sample is an index into (B, A, P, M, L):
one view on one level. A tile of anchors visits one camera at a time, so that camera's maps stay in the cache.
"""

from driveops.cpu.bilinear import Corners, Weights, blend, corner_weights, derivatives, is_live, locate
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, cast, fma, lanes, load, splat, store, sum_lanes
from driveops.ops._shared.feature_maps.cpu import map_corners, position, read_map
from driveops.ops.aggregation.sizes import Sizes


@inline
def is_visible(locations: Buffer, view: int) -> bool:
    """Whether the key point lies strictly inside the camera's image."""
    u = locations[2 * view]
    v = locations[2 * view + 1]
    return (u > 0) & (u < 1) & (v > 0) & (v < 1)


@kernel
def aggregate(
    share: Share,
    sizes: Sizes,
    features: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    output: Buffer,
    sums: Buffer,
) -> None:
    """Sums each anchor's weighted samples of the (B, S, C) features into its row of the (B, A, C) output.

    `zeros` is a row that stands for pixels off the map, and `sums` is (tile, C) scratch.
    """
    group_width = sizes.channels // sizes.groups
    for first in range(share.start, share.stop, share.tile):
        stop = min(first + share.tile, share.stop)
        fill_row(sums, 0.0, (stop - first) * sizes.channels)
        for camera in range(sizes.cameras):
            for anchor in range(first, stop):
                pyramid = features + anchor // sizes.anchors * sizes.rows * sizes.channels
                total = sums + (anchor - first) * sizes.channels
                for point in range(sizes.points):
                    view = (anchor * sizes.points + point) * sizes.cameras + camera
                    if not is_visible(locations, view):
                        continue
                    for level in range(sizes.levels):
                        map = read_map(table, camera * sizes.levels + level)
                        y, x = position(locations, view, map)
                        if not is_live(y, x, map.height, map.width):
                            continue
                        cell = locate(y, x)
                        corners = map_corners(pyramid, sizes.channels, map, cell, zeros)
                        blending = corner_weights(cell, cast(sums, 1))
                        group_weights = weights + (view * sizes.levels + level) * sizes.groups
                        for group in range(sizes.groups):
                            _add_group(corners, blending, group_weights[group], group * group_width, group_width, total)
        copy_row(sums, output + first * sizes.channels, (stop - first) * sizes.channels)


@inline
def _add_group(corners: Corners, blending: Weights, weight: float, start: int, count: int, total: Buffer) -> None:
    """Adds `count` channels of a sample, from `start` on, times their weight."""
    step = lanes(total)
    tail = count % step
    tail_start = start + count - tail
    for channel in range(start, tail_start, step):
        values = blend(corners, blending, channel, step)
        store(total, channel, fma(values, weight, load(total, channel)))
    if tail:
        values = blend(corners, blending, tail_start, tail)
        store(total, tail_start, fma(values, weight, load(total, tail_start, tail)), tail)


@kernel
def differentiate(
    share: Share,
    sizes: Sizes,
    features: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    grad: Buffer,
    grad_locations: Buffer,
    grad_weights: Buffer,
) -> None:
    """Writes the (B, A, P, M, 2) and (B, A, P, M, L, G) gradients from the output's (B, A, C). Skipped samples get 0.

    A weight's is the dot product of its group of the sample with `grad`. A location's is that product's derivative,
    weighted, and summed over the groups and levels.
    """
    group_width = sizes.channels // sizes.groups
    views_per_anchor = sizes.points * sizes.cameras
    weights_per_view = sizes.levels * sizes.groups
    for first in range(share.start, share.stop, share.tile):
        stop = min(first + share.tile, share.stop)
        first_view = first * views_per_anchor
        views = (stop - first) * views_per_anchor
        fill_row(grad_locations + 2 * first_view, 0.0, 2 * views)
        fill_row(grad_weights + first_view * weights_per_view, 0.0, views * weights_per_view)
        for camera in range(sizes.cameras):
            for anchor in range(first, stop):
                pyramid = features + anchor // sizes.anchors * sizes.rows * sizes.channels
                incoming = grad + anchor * sizes.channels
                for point in range(sizes.points):
                    view = (anchor * sizes.points + point) * sizes.cameras + camera
                    if not is_visible(locations, view):
                        continue
                    grad_u = grad_v = splat(grad, 0.0)
                    for level in range(sizes.levels):
                        map = read_map(table, camera * sizes.levels + level)
                        y, x = position(locations, view, map)
                        if not is_live(y, x, map.height, map.width):
                            continue
                        cell = locate(y, x)
                        corners = map_corners(pyramid, sizes.channels, map, cell, zeros)
                        grad_y = grad_x = splat(grad, 0.0)
                        for group in range(sizes.groups):
                            start = group * group_width
                            product, slope_y, slope_x = derivatives(corners, cell, incoming, start, start + group_width)
                            weight_index = (view * sizes.levels + level) * sizes.groups + group
                            grad_weights[weight_index] = product
                            grad_y = fma(slope_y, weights[weight_index], grad_y)
                            grad_x = fma(slope_x, weights[weight_index], grad_x)
                        grad_v = fma(grad_y, map.height, grad_v)  # y = v·H − ½
                        grad_u = fma(grad_x, map.width, grad_u)
                    grad_locations[2 * view] = sum_lanes(grad_u)
                    grad_locations[2 * view + 1] = sum_lanes(grad_v)
