"""Prepares the layouts that the kernels read, and launches them."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Scratch
from driveops.ops._shared.feature_maps.cpu import coordinate_gradients, readable
from driveops.ops._shared.feature_maps.tables import read_maps
from driveops.ops.aggregation import cpu_anchors, cpu_feature_gradient
from driveops.ops.aggregation.plan import plan_anchors
from driveops.ops.aggregation.sizes import measure


def deformable_aggregation(
    output: Tensor, features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> None:
    s = measure(features, spatial_shapes, level_starts, locations, weights)
    plan = plan_anchors(s, features.itemsize, settings.current_platform())
    table = read_maps(spatial_shapes, level_starts, s.rows).table
    sampling = (table, readable(locations, features), readable(weights, features))
    sums = Scratch(min(plan.tile, s.batch * s.anchors) * s.channels, compute_dtype(features.dtype))
    cpu_anchors.aggregate(plan, s, features.contiguous(), *sampling, zero_row(s.channels, features.dtype), output, sums)


def deformable_aggregation_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    spatial_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    needed: list[bool],
) -> None:
    grad_features, grad_locations, grad_weights = unpack(gradients, needed)
    s = measure(features, spatial_shapes, level_starts, locations, weights)
    plan = plan_anchors(s, features.itemsize, settings.current_platform())
    maps, dtype = read_maps(spatial_shapes, level_starts, s.rows), compute_dtype(features.dtype)
    locations, weights, grad = readable(locations, features), readable(weights, features), layout.dense(grad, dtype)

    if grad_locations is not None or grad_weights is not None:
        with coordinate_gradients(locations, weights, grad_locations, grad_weights) as (a, b):
            zeros = zero_row(s.channels, features.dtype)
            cpu_anchors.differentiate(plan, s, features.contiguous(), maps.table, locations, weights, zeros, grad, a, b)

    if grad_features is not None:
        heads = memory.empty(s.batch * maps.cells, torch.int64)
        links = memory.empty(weights.numel() // s.groups, torch.int64)
        lists = cpu_feature_gradient.Lists(heads, links, maps.cells)  # type: ignore[arg-type]
        cpu_feature_gradient.file_samples(plan.sample_lists, s, maps.table, locations, lists)
        sums = Scratch(plan.feature_gradient.tile * s.channels, dtype)
        with layout.filling(grad_features) as rows:
            cpu_feature_gradient.collect(
                plan.feature_gradient, s, maps.table, locations, weights, lists, grad, rows, sums
            )
