"""Pooling camera features into a BEV grid."""

import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.bev import check_ranks, depths_at
from driveops.compat.shared.names import function_class
from driveops.core import checks
from driveops.ops.bev.intervals import of_points, points_of_intervals
from driveops.ops.bev.op import NUMBER_CELLS, NUMBER_LIFT_SPLAT_CELLS, group_numbered, pool_into_planes


def bev_pool(feat: Tensor, geom_feat: Tensor, B: Any, D: Any, H: Any, W: Any) -> Tensor:
    """The columns of `geom_feat` are (h, w, d, b)."""
    return pool_into_planes(*_by_cells(feat, geom_feat, B, D, H, W))


def bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    bev_feat_shape: Any,
    interval_starts: Tensor,
    interval_lengths: Tensor,
) -> Tensor:
    ranks = (ranks_depth, ranks_feat, ranks_bev)
    return pool_into_planes(*by_intervals(depth, feat, *ranks, bev_feat_shape, interval_starts, interval_lengths))


def bev_pool_v3(
    depth: Tensor | None, feat: Tensor, ranks_depth: Any, ranks_feat: Any, ranks_bev: Tensor, bev_feat_shape: Any
) -> Tensor:
    return pool_into_planes(*by_ranks(depth, feat, ranks_depth, ranks_feat, ranks_bev, bev_feat_shape))


def _by_cells(feat: Tensor, geom_feat: Tensor, B: Any, D: Any, H: Any, W: Any) -> tuple[Any, ...]:
    """The arguments of `driveops.bev_pool`, as the next two give them too."""
    checks.shape("geom_feat", geom_feat, (len(feat), 4), "(N, 4)")
    sizes = (checks.integer("B", int(B), 0), *checks.integers("D, H and W", (int(D), int(H), int(W)), 3, 1))
    return feat, group_numbered(NUMBER_LIFT_SPLAT_CELLS.call(geom_feat, sizes), None, sizes)


def by_intervals(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    bev_feat_shape: Any,
    interval_starts: Tensor,
    interval_lengths: Tensor,
) -> tuple[Any, ...]:
    check_ranks(ranks_depth, ranks_feat, ranks_bev)
    sizes = _read_bev_shape(bev_feat_shape)
    points, cells = points_of_intervals(ranks_bev, interval_starts, interval_lengths, math.prod(sizes[:4]))
    ranks = (of_points(ranks_depth, points), of_points(ranks_feat, points), cells)
    return by_ranks(depth.float(), feat.float(), *ranks, sizes)


def by_ranks(
    depth: Tensor | None, feat: Tensor, ranks_depth: Any, ranks_feat: Any, ranks_bev: Tensor, bev_feat_shape: Any
) -> tuple[Any, ...]:
    sizes = _read_bev_shape(bev_feat_shape)
    if depth is None:
        if ranks_bev.dim() != 2:
            raise ValueError(f"ranks_bev must have shape (N, 4) when depth is None, got {tuple(ranks_bev.shape)}")
        return _by_cells(feat.reshape(-1, sizes[4])[: len(ranks_bev)], ranks_bev, *sizes[:4])
    check_ranks(ranks_depth, ranks_feat, ranks_bev)
    depths, cells = depths_at(depth, ranks_depth, ranks_bev)
    return feat, group_numbered(cells, ranks_feat, sizes[:4]), depths


def _read_bev_shape(bev_feat_shape: Any) -> tuple[int, ...]:
    sizes = tuple([checks.integer("bev_feat_shape", int(size), minimum=0) for size in bev_feat_shape])
    if len(sizes) != 5:
        raise ValueError(f"bev_feat_shape must be (B, D, H, W, C), got {sizes}")
    return sizes


def npu_voxel_pooling_train(geom_xyz: Tensor, input_features: Tensor, voxel_num: Any) -> Tensor:
    width, depth, height = map(int, voxel_num)
    area = math.prod(checks.integers("voxel_num", (width, depth), 2, minimum=1))
    batch = len(geom_xyz)
    checks.shape("geom_xyz", geom_xyz, (batch, *geom_xyz.shape[1:-1], 3), "(B, …, 3)")
    places = NUMBER_CELLS.call(geom_xyz, (1, max(height, 0), depth, width))
    places = places.view(batch, math.prod(geom_xyz.shape[1:-1]))
    is_outside = places >= height * area
    if height > 1:  # The levels are summed.
        places.remainder_(area)
    places.add_(torch.arange(batch, device=places.device)[:, None], alpha=area).masked_fill_(is_outside, -1)
    groups = group_numbered(places.flatten(), None, (batch, 1, depth, width))
    return driveops.bev_pool(input_features, groups).squeeze(2)


def _channels_last(name: str, translate: Any) -> type:
    return function_class(name, lambda *arguments: driveops.bev_pool(*translate(*arguments)).movedim(1, -1))


def _by_cells_with_ranks(feat: Tensor, geom_feat: Tensor, *rest: Any) -> tuple[Any, ...]:
    """The cells' ranks may come before the four sizes. They say nothing that `geom_feat` does not."""
    return _by_cells(feat, geom_feat, *rest[-4:])


AdsVoxelPoolingFunction = function_class("AdsVoxelPoolingFunction", npu_voxel_pooling_train)
BEVPool = _channels_last("BEVPool", _by_cells_with_ranks)
BEVPoolV2 = _channels_last("BEVPoolV2", by_intervals)
BEVPoolV3 = _channels_last("BEVPoolV3", by_ranks)
