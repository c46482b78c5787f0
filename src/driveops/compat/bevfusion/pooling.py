"""BEV pooling over intervals: runs of points, each of which goes to the cell of its first point."""

import math
from typing import Any

from torch import Tensor

from driveops.compat.shared.bev import check_ranks, depths_at
from driveops.compat.shared.names import gradients
from driveops.compat.shared.outputs import fill, fill_by
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.links.op import SUM_LINKS, link_weights
from driveops.ops.bev.intervals import of_points, points_of_intervals
from driveops.ops.bev.op import NUMBER_LIFT_SPLAT_CELLS


@outside_graphs
def bev_pool_forward(
    x: Tensor, geom_feats: Tensor, interval_lengths: Tensor, interval_starts: Tensor, b: Any, d: Any, h: Any, w: Any
) -> Tensor:
    """From (N, C) rows and their (N, 4) cells, whose columns are (h, w, d, b), to a (b, d, h, w, C) grid."""
    checks.rank("x", x, 2, "(N, C)")
    checks.shape("geom_feats", geom_feats, (len(x), 4), "(N, 4)")
    sizes = _read_sizes(b=b, d=d, h=h, w=w)
    points, cells = _links(geom_feats, interval_starts, interval_lengths, sizes)
    return _sum_rows(x.detach(), None, points, cells, math.prod(sizes)).view(*sizes, x.shape[1])


@outside_graphs
def bev_pool_backward(
    out_grad: Tensor,
    geom_feats: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    b: Any,
    d: Any,
    h: Any,
    w: Any,
) -> Tensor:
    sizes = _read_sizes(b=b, d=d, h=h, w=w)
    checks.rank("out_grad", out_grad, 5, "(b, d, h, w, C)")
    checks.shape("out_grad", out_grad, (*sizes, out_grad.shape[4]), "(b, d, h, w, C)")
    checks.shape("geom_feats", geom_feats, (len(geom_feats), 4), "(N, 4)")
    points, cells = _links(geom_feats, interval_starts, interval_lengths, sizes)
    if points is not None:
        cells = cells.new_full((len(geom_feats),), -1).index_copy_(0, points, cells)
    return _sum_rows(out_grad.detach().flatten(0, 3), None, cells, None, len(geom_feats))


@outside_graphs
def bev_pool_v2_forward(
    depth: Tensor,
    feat: Tensor,
    out: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
) -> None:
    """`depth` is read flat, and the (B, cameras, H, W, C) `feat` and the (B, Z, Y, X, C) `out` as rows."""
    check_ranks(ranks_depth, ranks_feat, ranks_bev)
    rows = _as_rows("feat", feat)
    size = len(_as_rows("out", out))
    checks.shape("out", out, (len(feat), *out.shape[1:-1], rows.shape[1]), "(B, Z, Y, X, C)")
    points, cells = points_of_intervals(ranks_bev, interval_starts, interval_lengths, size)
    depths, cells = depths_at(depth.detach(), of_points(ranks_depth, points), cells)
    links = (link_weights("depth", depths, rows), of_points(ranks_feat, points), cells, None, None, size)
    fill_by(SUM_LINKS, (rows, *links), tuple(out.shape), out=out)


@outside_graphs
def bev_pool_v2_backward(
    out_grad: Tensor,
    depth_grad: Tensor,
    feat_grad: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
) -> None:
    """The caller has sorted the points again, and these intervals are runs of `ranks_feat`."""
    check_ranks(ranks_depth, ranks_feat, ranks_bev)
    rows = _as_rows("feat", feat)
    grad = _as_rows("out_grad", out_grad)
    points, sources = points_of_intervals(ranks_feat, interval_starts, interval_lengths, len(rows))
    places = of_points(ranks_depth, points)
    depths, cells = depths_at(depth.detach(), places, of_points(ranks_bev, points))
    links = (link_weights("depth", depths, rows), sources, cells, None, None, len(grad))
    of_rows, of_links = gradients("sum_links", grad, rows, *links, needed=[True, True])
    of_depth = _sum_rows(of_links[:, None], None, None, places, depth.numel())
    fill(depth_grad=(depth_grad, of_depth.view(depth.shape)), feat_grad=(feat_grad, of_rows.view(feat.shape)))


def _read_sizes(**sizes: Any) -> list[int]:
    return [checks.integer(name, size, minimum=1) for name, size in sizes.items()]


def _links(geom_feats: Tensor, starts: Tensor, lengths: Tensor, sizes: list[int]) -> tuple[Tensor | None, Tensor]:
    """The (E,) points that the intervals cover, and the numbers of their cells in the grid."""
    cells = NUMBER_LIFT_SPLAT_CELLS.call(geom_feats, sizes)
    return points_of_intervals(cells, starts, lengths, math.prod(sizes))


def _as_rows(name: str, tensor: Tensor) -> Tensor:
    checks.tensors(**{name: tensor})
    if tensor.dim() < 2:
        raise ValueError(f"{name} must have shape (…, C), got {tuple(tensor.shape)}")
    return tensor.detach().flatten(0, -2)


def _sum_rows(
    rows: Tensor, weights: Tensor | None, sources: Tensor | None, targets: Tensor | None, size: int
) -> Tensor:
    order = starts = None
    sums: Tensor = SUM_LINKS.call(rows, weights, sources, targets, order, starts, size)
    return sums
