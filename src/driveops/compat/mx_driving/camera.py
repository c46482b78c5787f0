import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import driveops
from driveops.compat.shared.attention import attend
from driveops.compat.shared.bev import check_ranks, depths_at
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops.attention.nearest import rows_read
from driveops.ops.bev.intervals import of_points, points_of_intervals
from driveops.ops.bev.op import NUMBER_CELLS, NUMBER_LIFT_SPLAT_CELLS, group_numbered, pool_into_planes
from driveops.ops.grid_sample.guarded import grid_sample


def deformable_aggregation(
    mc_ms_feat: Tensor, spatial_shape: Tensor, scale_start_index: Tensor, sampling_location: Tensor, weights: Tensor
) -> Tensor:
    return driveops.deformable_aggregation(mc_ms_feat, spatial_shape, scale_start_index, sampling_location, weights)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    if bias:
        raise ValueError("bias must be False: only modulated_deform_conv2d has one")
    return modulated_deform_conv2d(x, offset, None, weight, None, stride, padding, dilation, groups, deformable_groups)


def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """The result has the size and the dtype of `offset`, whatever the formula says."""
    if bias is not None:
        warnings.warn("as in mx_driving, modulated_deform_conv2d does not add its bias", stacklevel=2)
    for name, tensor in (("x", x), ("offset", offset), ("weight", weight)):
        checks.rank(name, tensor, 4, "(N, C, H, W)")
    checks.shape(
        "x", x, (x.shape[0], weight.shape[1] * groups, *x.shape[2:]), "(N, groups · the weight's channels, H, W)"
    )
    channels = 2 * deformable_groups * weight.shape[2] * weight.shape[3]
    checks.shape("offset", offset, (x.shape[0], channels, *offset.shape[2:]), "(N, 2·Gd·K, Ho, Wo)")
    strides = checks.integers("stride", stride, 2, minimum=1)
    margins = checks.integers("padding", padding, 2, minimum=0)
    steps = checks.integers("dilation", dilation, 2, minimum=1)
    paddings = []
    surplus = []  # Along each axis, the outputs that the formula gives beyond those of `offset`.
    for axis in range(2):
        window = steps[axis] * (weight.shape[2 + axis] - 1) + 1
        reach = (offset.shape[2 + axis] - 1) * strides[axis] + window
        lacking = reach - margins[axis] - x.shape[2 + axis]
        paddings += [margins[axis], max(lacking, 0)]
        surplus.append(max(-lacking, 0) // strides[axis])

    def widened(tensor: Any) -> Any:
        return functional.pad(tensor, (0, surplus[1], 0, surplus[0])) if tensor is not None and any(surplus) else tensor

    x, weight, mask = (_cast(each, offset.dtype) for each in (x, weight, mask))
    output = driveops.deform_conv2d(x, widened(offset), weight, None, strides, paddings, steps, widened(mask))
    return output[:, :, : offset.shape[2], : offset.shape[3]].contiguous() if any(surplus) else output


def multi_scale_deformable_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    value = value.float() if torch.is_autocast_enabled(value.device.type) and value.itemsize == 2 else value
    return attend(value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights)


def npu_multi_scale_deformable_attn_function(
    value: Tensor, shape: Tensor, offset: Tensor, locations: Tensor, weight: Tensor
) -> Tensor:
    return _deprecated_attention(value, shape, offset, locations, weight)


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    index = rows_read(value, spatial_shapes, level_start_index, sampling_locations)
    return driveops.interpolate_points(value.flatten(1, 2), index, attention_weights.flatten(3)).flatten(2)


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


def grid_sampler2d_v2(
    input_tensor: Tensor,
    grid_tensor: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    return grid_sample(input_tensor, grid_tensor, mode, padding_mode, align_corners)


def grid_sampler3d_v1(
    features: Tensor, grid: Tensor, interpolation: str = "bilinear", padding: str = "zeros", align: bool = True
) -> Tensor:
    return grid_sample(features, grid, interpolation, padding, align)


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    return None if tensor is None else tensor.to(dtype)


def _channels_last(name: str, translate: Any) -> type:
    return function_class(name, lambda *arguments: driveops.bev_pool(*translate(*arguments)).movedim(1, -1))


def _by_cells_with_ranks(feat: Tensor, geom_feat: Tensor, *rest: Any) -> tuple[Any, ...]:
    """The cells' ranks may come before the four sizes. They say nothing that `geom_feat` does not."""
    return _by_cells(feat, geom_feat, *rest[-4:])


_deprecated_attention = deprecated("npu_multi_scale_deformable_attn_function", multi_scale_deformable_attn)
npu_deformable_aggregation = deformable_aggregation
AdsDeformableAggregation = function_class("AdsDeformableAggregation", deformable_aggregation)
DeformConv2dFunction = function_class("DeformConv2dFunction", deform_conv2d)
ModulatedDeformConv2dFunction = function_class("ModulatedDeformConv2dFunction", modulated_deform_conv2d)
MultiScaleDeformableAttnFunction = function_class("MultiScaleDeformableAttnFunction", multi_scale_deformable_attn)
GeometricKernelAttentionFunc = function_class("GeometricKernelAttentionFunc", geometric_kernel_attention)
AdsVoxelPoolingFunction = function_class("AdsVoxelPoolingFunction", npu_voxel_pooling_train)
GridSampler2dV2Function = function_class("GridSampler2dV2Function", grid_sampler2d_v2)
GridSamplerFunction = function_class("GridSamplerFunction", grid_sampler3d_v1)
BEVPool = _channels_last("BEVPool", _by_cells_with_ranks)
BEVPoolV2 = _channels_last("BEVPoolV2", by_intervals)
BEVPoolV3 = _channels_last("BEVPoolV3", by_ranks)
