import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import driveops
from driveops.compat.shared.attention import attend
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops.bev.op import group_numbered
from driveops.ops.feature_maps import tables

_BYTES_PER_POINT = 64  # Its interval, its place, its three ranks and its links, as int64.
_FURTHEST_POSITION = 2**24  # In a sampling grid, whose map reaches from −1 to 1.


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
    strides, margins, steps = (
        checks.integers(*each)
        for each in (("stride", stride, 2, 1), ("padding", padding, 2, 0), ("dilation", dilation, 2, 1))
    )
    paddings, surplus = [], []
    for size, wanted, taps, s, p, d in zip(
        x.shape[2:], offset.shape[2:], weight.shape[2:], strides, margins, steps, strict=True
    ):
        lacking = (wanted - 1) * s + d * (taps - 1) + 1 - size - p
        paddings += [p, max(lacking, 0)]
        surplus.append(max(-lacking, 0) // s)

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
    checks.rank("value", value, 4, "(B, S, M, D)")
    checks.rank("sampling_locations", sampling_locations, 6, "(B, Q, M, L, P, 2)")
    heads = value.shape[2]
    batch, queries, _, levels, points, _ = sampling_locations.shape
    checks.shape(
        "sampling_locations", sampling_locations, (batch, queries, heads, levels, points, 2), "(B, Q, M, L, P, 2)"
    )
    checks.shape("spatial_shapes", spatial_shapes, (levels, 2), "(L, 2)")
    checks.shape("level_start_index", level_start_index, (levels,), "(L,)")
    tables.validate(value, spatial_shapes, level_start_index)
    sides = spatial_shapes.flip(1)[:, None].long()
    places = sampling_locations.detach().nan_to_num(0).clamp(min=0).minimum(sides - 1).long().minimum(sides - 1)
    rows = level_start_index[:, None] + places[..., 1] * sides[..., 0] + places[..., 0]
    index = rows * heads + torch.arange(heads, device=value.device)[:, None, None]
    index = index.where((sides > 0).all(dim=-1), -1)  # An empty map has no border to read.
    return driveops.interpolate_points(value.flatten(1, 2), index.flatten(3), attention_weights.flatten(3)).flatten(2)


def bev_pool(feat: Tensor, geom_feat: Tensor, B: Any, D: Any, H: Any, W: Any) -> Tensor:
    """The columns of `geom_feat` are (h, w, d, b)."""
    checks.shape("geom_feat", geom_feat, (len(feat), 4), "(N, 4)")
    groups = driveops.bev_groups(geom_feat[:, [3, 1, 0, 2]], (int(W), int(H), int(D)), int(B))
    return driveops.bev_pool(feat, groups).contiguous()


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
    """Each point of an interval goes to the cell of the interval's first. Of two with one cell, the later stays."""
    _check_ranks(ranks_depth, ranks_feat, ranks_bev)
    for name, tensor in (("interval_starts", interval_starts), ("interval_lengths", interval_lengths)):
        checks.shape(name, tensor, (interval_starts.numel(),), "(I,)")
    starts = interval_starts.long()
    exists = (starts >= 0) & (starts < len(ranks_bev))
    starts = starts[exists]
    lengths = interval_lengths[exists].long().minimum(len(ranks_bev) - starts).clamp(min=0)
    cells, order = ranks_bev[starts].sort(stable=True)
    lengths[order[:-1][cells[:-1] == cells[1:]]] = 0
    checks.fits_memory("interval_lengths", _BYTES_PER_POINT * int(lengths.sum()))
    interval = torch.repeat_interleave(lengths)
    points = torch.arange(len(interval), device=starts.device) + (starts + lengths - lengths.cumsum(0))[interval]
    ranks = (ranks_depth[points], ranks_feat[points], ranks_bev[starts[interval]])
    return bev_pool_v3(depth.float(), feat.float(), *ranks, bev_feat_shape)


def bev_pool_v3(
    depth: Tensor | None, feat: Tensor, ranks_depth: Any, ranks_feat: Any, ranks_bev: Tensor, bev_feat_shape: Any
) -> Tensor:
    sizes = tuple([checks.integer("bev_feat_shape", int(size), minimum=0) for size in bev_feat_shape])
    if len(sizes) != 5:
        raise ValueError(f"bev_feat_shape must be (B, D, H, W, C), got {sizes}")
    if depth is None:
        if ranks_bev.dim() != 2:
            raise ValueError(f"ranks_bev must have shape (N, 4) when depth is None, got {tuple(ranks_bev.shape)}")
        return bev_pool(feat.reshape(-1, sizes[4])[: len(ranks_bev)], ranks_bev, *sizes[:4])
    _check_ranks(ranks_depth, ranks_feat, ranks_bev)
    exists = (ranks_depth >= 0) & (ranks_depth < depth.numel())
    weights = driveops.gather_points(depth.reshape(-1, 1), ranks_depth.where(exists, -1))
    return driveops.bev_pool(
        feat, group_numbered(ranks_bev.where(exists, -1), ranks_feat, sizes[:4]), weights
    ).contiguous()


def _check_ranks(ranks_depth: Tensor, ranks_feat: Tensor, ranks_bev: Tensor) -> None:
    for name, ranks in (("ranks_depth", ranks_depth), ("ranks_feat", ranks_feat), ("ranks_bev", ranks_bev)):
        checks.shape(name, ranks, (ranks_bev.numel(),), "(R,)")


def npu_voxel_pooling_train(geom_xyz: Tensor, input_features: Tensor, voxel_num: Any) -> Tensor:
    (width, depth, height), (x, y, z) = map(int, voxel_num), geom_xyz.flatten(1, -2).unbind(-1)
    batch = torch.arange(len(z), dtype=z.dtype, device=z.device)[:, None].expand_as(z)
    cells = torch.stack((batch, x, y, ((z < 0) | (z >= height)).to(z.dtype)), dim=-1)
    return driveops.bev_pool(input_features, driveops.bev_groups(cells, (width, depth, 1), len(z))).squeeze(2)


def grid_sampler2d_v2(
    input_tensor: Tensor,
    grid_tensor: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    return _grid_sample(input_tensor, grid_tensor, mode, padding_mode, align_corners)


def grid_sampler3d_v1(
    features: Tensor, grid: Tensor, interpolation: str = "bilinear", padding: str = "zeros", align: bool = True
) -> Tensor:
    return _grid_sample(features, grid, interpolation, padding, align)


def _grid_sample(maps: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """torch's backward pass writes stray memory for a position that is NaN, or that overflows into one."""
    if 0 in maps.shape[2:]:  # As one pixel of zeros.
        maps = maps.sum(dim=tuple(range(2, maps.dim())), keepdim=True)
    dtype = compute_dtype(maps.dtype) if torch.is_autocast_enabled(maps.device.type) else maps.dtype
    maps, grid = (each.to(compute_dtype(each.dtype)) for each in (maps, grid))
    if grid.is_cpu and grid.numel() and all(each.abs() <= _FURTHEST_POSITION for each in grid.detach().aminmax()):
        return functional.grid_sample(maps, grid, mode, padding_mode, align_corners).to(dtype)
    is_nan = grid.isnan().any(dim=-1, keepdim=True)
    grid = grid.masked_fill(is_nan, 0).clamp(-_FURTHEST_POSITION, _FURTHEST_POSITION)
    samples = functional.grid_sample(maps, grid, mode, padding_mode, align_corners)
    return samples.masked_fill(is_nan.movedim(-1, 1), 0).to(dtype)


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    return None if tensor is None else tensor.to(dtype)


def _channels_last(name: str, function: Any) -> type:
    return function_class(name, lambda *arguments: function(*arguments).movedim(1, -1).contiguous())


def _bev_pool_with_ranks(feat: Tensor, geom_feat: Tensor, *rest: Any) -> Tensor:
    """The cells' ranks may come before the four sizes. They say nothing that `geom_feat` does not."""
    return bev_pool(feat, geom_feat, *rest[-4:])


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
BEVPool = _channels_last("BEVPool", _bev_pool_with_ranks)
BEVPoolV2 = _channels_last("BEVPoolV2", bev_pool_v2)
BEVPoolV3 = _channels_last("BEVPoolV3", bev_pool_v3)
