"""Sampling from feature maps: aggregation, deformable convolution, attention and grids."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import driveops
from driveops.compat.mx_driving.bev import bev_pool as bev_pool  # Pickles name these here.
from driveops.compat.mx_driving.bev import bev_pool_v2 as bev_pool_v2
from driveops.compat.mx_driving.bev import bev_pool_v3 as bev_pool_v3
from driveops.compat.mx_driving.bev import npu_voxel_pooling_train as npu_voxel_pooling_train
from driveops.compat.shared.attention import attend
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops.attention.nearest import rows_read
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


_deprecated_attention = deprecated("npu_multi_scale_deformable_attn_function", multi_scale_deformable_attn)
npu_deformable_aggregation = deformable_aggregation
AdsDeformableAggregation = function_class("AdsDeformableAggregation", deformable_aggregation)
DeformConv2dFunction = function_class("DeformConv2dFunction", deform_conv2d)
ModulatedDeformConv2dFunction = function_class("ModulatedDeformConv2dFunction", modulated_deform_conv2d)
MultiScaleDeformableAttnFunction = function_class("MultiScaleDeformableAttnFunction", multi_scale_deformable_attn)
GeometricKernelAttentionFunc = function_class("GeometricKernelAttentionFunc", geometric_kernel_attention)
GridSampler2dV2Function = function_class("GridSampler2dV2Function", grid_sampler2d_v2)
GridSamplerFunction = function_class("GridSamplerFunction", grid_sampler3d_v1)
