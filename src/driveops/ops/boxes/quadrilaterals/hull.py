"""The overlap of quadrilaterals as mmcv and mx_driving work it out, which is exact only for rectangles.

It is the convex hull of the points where edges cross, and of each outline's corners that pass for being inside the
other. That test only asks whether a corner projects onto both of the edges at the other's first corner.
"""

import itertools

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.boxes.quadrilaterals.op import check_pairs

_TINY = 1e-14  # Edges with a smaller cross product are parallel, and an outline with less area overlaps nothing.
_POINTS = 24  # Of a pair: 16 crossings and 8 corners.
_SIZE_CLASSES = (2, 6, 10, _POINTS)  # The work goes with the square of the points that count, which are mostly few.


@outside_graphs
def hull_ratio(a: Tensor, b: Tensor, of_union: bool, aligned: bool) -> Tensor:
    """As `quadrilateral_iou`. Unless `of_union`, the shared area is over that of `a`. A GPU waits several times."""
    shape = check_pairs(a, b, aligned)
    ratios = a.new_zeros(shape).view(-1)
    a, b = (each.detach().reshape(-1, 4, 2).to(widest_dtype(a.device)) for each in (a, b))
    a_areas = _area(a)
    b_areas = _area(b)
    a_low, a_high = _bounds(a, a_areas)
    b_low, b_high = _bounds(b, b_areas)
    for chunk in row_chunks(0, len(a), 1 if aligned else len(b)):
        if aligned:
            row = ((a_low[chunk] <= b_high[chunk]) & (b_low[chunk] <= a_high[chunk])).all(dim=1).nonzero()[:, 0]
            row = column = place = row + chunk.start
        else:
            are_near = ((a_low[chunk, None] <= b_high) & (b_low <= a_high[chunk, None])).all(dim=2)
            row, column = are_near.nonzero().unbind(1)
            row = row + chunk.start
            place = row * len(b) + column
        for pairs in row_chunks(0, len(row), _POINTS**2):
            shared = _hull_area(*_candidates(a[row[pairs]], b[column[pairs]]))
            whole = a_areas[row[pairs]]
            if of_union:
                whole = whole + b_areas[column[pairs]] - shared
            ratios[place[pairs]] = (shared / whole).to(ratios.dtype)
    return ratios.view(shape)


def _cross(u: Tensor, v: Tensor) -> Tensor:
    return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]


def _area(corners: Tensor) -> Tensor:
    """Of the two triangles at the first corner, each counted as positive."""
    spokes = corners[:, 1:] - corners[:, :1]
    return _cross(spokes[:, :2], spokes[:, 1:]).abs().sum(dim=1) / 2


def _bounds(corners: Tensor, areas: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 2) limits of an outline and of all that passes for being inside it. NaN if it overlaps nothing."""
    u = corners[:, 1] - corners[:, 0]
    v = corners[:, 3] - corners[:, 0]
    determinant = _cross(u, v)[:, None]
    # What passes is a parallelogram, whose sides are at right angles to u and v. If those are parallel, it has no end.
    first = torch.stack((v[:, 1], -v[:, 0]), dim=1) * u.square().sum(dim=1, keepdim=True) / determinant
    second = torch.stack((-u[:, 1], u[:, 0]), dim=1) * v.square().sum(dim=1, keepdim=True) / determinant
    reach = torch.stack((first, second, first + second), dim=1) + corners[:, :1]
    low, high = torch.cat((corners, reach), dim=1).aminmax(dim=1)
    is_valid = ((areas >= _TINY) & areas.isfinite())[:, None]
    low = low.where(determinant != 0, -torch.inf)
    high = high.where(determinant != 0, torch.inf)
    return low.where(is_valid, torch.nan), high.where(is_valid, torch.nan)


def _candidates(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """(P, 24, 2) points of (P, 4, 2) pairs, and which of them count."""
    b = b - a[:, :1]
    a = a - a[:, :1]
    a_edges = (a.roll(-1, 1) - a)[:, :, None]
    b_edges = (b.roll(-1, 1) - b)[:, None]
    between = b[:, None] - a[:, :, None]
    determinant = _cross(b_edges, a_edges)
    along_a = _cross(b_edges, between) / determinant
    along_b = _cross(a_edges, between) / determinant
    crosses = (determinant.abs() > _TINY) & (along_a >= 0) & (along_a <= 1) & (along_b >= 0) & (along_b <= 1)
    crossings = a[:, :, None] + a_edges * along_a[..., None]
    points = torch.cat((crossings.flatten(1, 2), a, b), dim=1)
    return points, torch.cat((crosses.flatten(1), _passes_for_inside(a, b), _passes_for_inside(b, a)), dim=1)


def _passes_for_inside(points: Tensor, outline: Tensor) -> Tensor:
    edges = (outline[:, 1::2] - outline[:, :1])[:, None]
    projections = ((points - outline[:, :1])[:, :, None] * edges).sum(dim=3)
    return ((projections >= 0) & (projections <= edges.square().sum(dim=3))).all(dim=2)


def _hull_area(points: Tensor, counts: Tensor) -> Tensor:
    """Of those of the (P, K, 2) points that count."""
    found = counts.sum(dim=1)
    order = points[..., 0].where(counts, torch.inf).argsort(dim=1)
    areas = points.new_zeros(len(points))
    for fewer, most in itertools.pairwise(_SIZE_CLASSES):
        (pairs,) = ((found > fewer) & (found <= most)).nonzero(as_tuple=True)
        slots = torch.arange(most, device=points.device).minimum(found[pairs, None] - 1)  # Spare ones repeat the last.
        x, y = points[pairs[:, None], order[pairs[:, None], slots]].unbind(2)
        areas[pairs] = (_under_upper_hull(x, y) + _under_upper_hull(x, -y)).clamp(min=0)
    return areas


def _under_upper_hull(x: Tensor, y: Tensor) -> Tensor:
    """The signed area between the x axis and the upper hull of (P, K) points that are sorted by x."""
    run = x[:, None] - x[:, :, None]
    rise = y[:, None] - y[:, :, None]
    slopes = rise / run
    # A point is on the upper hull if some line through it has no other point above it.
    least = slopes.where(run > 0, -torch.inf).amax(dim=2)
    most = slopes.where(run < 0, torch.inf).amin(dim=2)
    is_on_hull = (least <= most) & ~((run == 0) & (rise > 0)).any(dim=2)
    slots = torch.arange(x.shape[1], device=x.device)
    latest = slots.where(is_on_hull, is_on_hull.byte().argmax(dim=1, keepdim=True)).cummax(dim=1).values
    x = x.gather(1, latest)
    y = y.gather(1, latest)
    return (x.diff(dim=1) * (y[:, 1:] + y[:, :-1])).sum(dim=1) / 2
