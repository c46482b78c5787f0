"""The kernels in which an anchor owns the result. A tile of anchors visits one camera at a time, for the cache."""

from driveops.cpu.bilinear import blend, corner_weights, derivatives, is_live, locate
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, cast, fma, lanes, load, splat, store, sum_lanes
from driveops.ops._shared.feature_maps.cpu import map_corners, position, read_map
from driveops.ops.aggregation.sizes import Sizes


@inline
def is_visible(locations: Buffer, view: int) -> bool:
    """A view is an index into (B, A, P, M): one key point, as one camera sees it."""
    u, v = locations[2 * view], locations[2 * view + 1]
    return (u > 0) & (u < 1) & (v > 0) & (v < 1)


@kernel
def aggregate(
    share: Share,
    s: Sizes,
    features: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    output: Buffer,
    sums: Buffer,
) -> None:
    width, step = s.channels // s.groups, lanes(sums)
    whole = width - width % step
    for first in range(share.start, share.stop, share.tile):
        stop = min(first + share.tile, share.stop)
        fill_row(sums, 0.0, (stop - first) * s.channels)
        for camera in range(s.cameras):
            for anchor in range(first, stop):
                batch, total = anchor // s.anchors, sums + (anchor - first) * s.channels
                for point in range(s.points):
                    view = (anchor * s.points + point) * s.cameras + camera
                    for level in range(s.levels if is_visible(locations, view) else 0):
                        map = read_map(table, camera * s.levels + level)
                        y, x = position(locations, view, map)
                        if not is_live(y, x, map.height, map.width):
                            continue
                        cell = locate(y, x)
                        corners = map_corners(features + batch * s.rows * s.channels, s.channels, map, cell, zeros)
                        blending = corner_weights(cell, cast(sums, 1))
                        for group in range(s.groups):
                            factor, start = weights[(view * s.levels + level) * s.groups + group], group * width
                            for i in range(start, start + whole, step):
                                store(total, i, fma(blend(corners, blending, i, step), factor, load(total, i)))
                            if whole < width:
                                i, tail = start + whole, width - whole
                                store(
                                    total, i, fma(blend(corners, blending, i, tail), factor, load(total, i, tail)), tail
                                )
        copy_row(sums, output + first * s.channels, (stop - first) * s.channels)


@kernel
def differentiate(
    share: Share,
    s: Sizes,
    features: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    grad: Buffer,
    grad_locations: Buffer,
    grad_weights: Buffer,
) -> None:
    width, per_anchor = s.channels // s.groups, s.points * s.cameras
    for first in range(share.start, share.stop, share.tile):
        stop = min(first + share.tile, share.stop)
        views = (stop - first) * per_anchor
        fill_row(grad_locations + 2 * first * per_anchor, 0.0, 2 * views)
        fill_row(grad_weights + first * per_anchor * s.levels * s.groups, 0.0, views * s.levels * s.groups)
        for camera in range(s.cameras):
            for anchor in range(first, stop):
                batch, incoming = anchor // s.anchors, grad + anchor * s.channels
                for point in range(s.points):
                    view = (anchor * s.points + point) * s.cameras + camera
                    if not is_visible(locations, view):
                        continue
                    by_u = by_v = splat(grad, 0.0)
                    for level in range(s.levels):
                        map = read_map(table, camera * s.levels + level)
                        y, x = position(locations, view, map)
                        if not is_live(y, x, map.height, map.width):
                            continue
                        cell = locate(y, x)
                        corners = map_corners(features + batch * s.rows * s.channels, s.channels, map, cell, zeros)
                        by_y = by_x = splat(grad, 0.0)
                        for group in range(s.groups):
                            at = (view * s.levels + level) * s.groups + group
                            grad_weights[at], dy, dx = derivatives(
                                corners, cell, incoming, group * width, (group + 1) * width
                            )
                            by_y, by_x = fma(dy, weights[at], by_y), fma(dx, weights[at], by_x)
                        by_v, by_u = fma(by_y, map.height, by_v), fma(by_x, map.width, by_u)
                    grad_locations[2 * view], grad_locations[2 * view + 1] = sum_lanes(by_u), sum_lanes(by_v)
