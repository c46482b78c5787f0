from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import driveops
from driveops.compat.shared.attention import attend
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops.bev.op import group_numbered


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

    x, weight, bias, mask = (_cast(each, offset.dtype) for each in (x, weight, bias, mask))
    output = driveops.deform_conv2d(x, widened(offset), weight, bias, strides, paddings, steps, widened(mask))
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
    sides, heads = spatial_shapes.flip(1)[:, None].long(), value.shape[2]
    places = sampling_locations.detach().nan_to_num(0).clamp(min=0).minimum(sides - 1).long().minimum(sides - 1)
    rows = level_start_index[:, None] + places[..., 1] * sides[..., 0] + places[..., 0]
    index = rows.flatten(3) * heads + torch.arange(heads, device=value.device)[:, None]
    return driveops.interpolate_points(value.flatten(1, 2), index, attention_weights.flatten(3)).flatten(2)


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
    """Each point of an interval goes to the cell of the interval's first."""
    starts = interval_starts.long()
    lengths = interval_lengths.minimum(len(ranks_bev) - starts).where(starts >= 0, 0).clamp(min=0)
    interval = torch.repeat_interleave(lengths)
    points = torch.arange(len(interval), device=starts.device) + (starts + lengths - lengths.cumsum(0))[interval]
    ranks = (ranks_depth[points], ranks_feat[points], ranks_bev[starts[interval]])
    return bev_pool_v3(depth.float(), feat.float(), *ranks, bev_feat_shape)


def bev_pool_v3(
    depth: Tensor | None, feat: Tensor, ranks_depth: Any, ranks_feat: Any, ranks_bev: Tensor, bev_feat_shape: Any
) -> Tensor:
    sizes = tuple(int(size) for size in bev_feat_shape)
    if depth is None:
        if ranks_bev.dim() != 2:
            raise ValueError(f"ranks_bev must have shape (N, 4) when depth is None, got {tuple(ranks_bev.shape)}")
        return bev_pool(feat.reshape(-1, sizes[4])[: len(ranks_bev)], ranks_bev, *sizes[:4])
    exists = (ranks_depth >= 0) & (ranks_depth < depth.numel())
    weights = driveops.gather_points(depth.reshape(-1, 1), ranks_depth.where(exists, -1))
    return driveops.bev_pool(
        feat, group_numbered(ranks_bev.where(exists, -1), ranks_feat, sizes[:4]), weights
    ).contiguous()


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
    return functional.grid_sample(input_tensor, grid_tensor, mode, padding_mode, align_corners)


def grid_sampler3d_v1(
    features: Tensor, grid: Tensor, interpolation: str = "bilinear", padding: str = "zeros", align: bool = True
) -> Tensor:
    return functional.grid_sample(features, grid, interpolation, padding, align)


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    return None if tensor is None else tensor.to(dtype)


def _channels_last(name: str, function: Any) -> type:
    return function_class(name, lambda *arguments: function(*arguments).movedim(1, -1).contiguous())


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
BEVPool = _channels_last("BEVPool", bev_pool)
BEVPoolV2 = _channels_last("BEVPoolV2", bev_pool_v2)
BEVPoolV3 = _channels_last("BEVPoolV3", bev_pool_v3)
