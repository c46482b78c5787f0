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
    sizes = measure(features, spatial_shapes, level_starts, locations, weights)
    plan = plan_anchors(sizes, features.itemsize, settings.current_platform())
    table = read_maps(spatial_shapes, level_starts, sizes.rows).table
    locations = readable(locations, features)
    weights = readable(weights, features)
    zeros = zero_row(sizes.channels, features.dtype)
    sums = Scratch(min(plan.tile, sizes.batch * sizes.anchors) * sizes.channels, compute_dtype(features.dtype))
    cpu_anchors.aggregate(plan, sizes, features.contiguous(), table, locations, weights, zeros, output, sums)


def deformable_aggregation_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    spatial_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    needed: list[bool],
    adds_first: bool = False,
) -> None:
    """With `adds_first`, the features' gradient is added to the contiguous tensor that is given for it."""
    grad_features, grad_locations, grad_weights = unpack(gradients, needed)
    sizes = measure(features, spatial_shapes, level_starts, locations, weights)
    plan = plan_anchors(sizes, features.itemsize, settings.current_platform())
    maps = read_maps(spatial_shapes, level_starts, sizes.rows)
    dtype = compute_dtype(features.dtype)
    locations = readable(locations, features)
    weights = readable(weights, features)
    grad = layout.dense(grad, dtype)

    if grad_locations is not None or grad_weights is not None:
        features = features.contiguous()
        zeros = zero_row(sizes.channels, features.dtype)
        with coordinate_gradients(locations, weights, grad_locations, grad_weights) as (into_locations, into_weights):
            cpu_anchors.differentiate(
                plan, sizes, features, maps.table, locations, weights, zeros, grad, into_locations, into_weights
            )

    if grad_features is not None:
        heads = memory.empty(sizes.batch * maps.cells, torch.int64)
        successors = memory.empty(weights.numel() // sizes.groups, torch.int64)
        buckets = cpu_feature_gradient.Buckets(heads, successors, maps.cells)  # type: ignore[arg-type]
        cpu_feature_gradient.bucket_samples(plan.sample_lists, sizes, maps.table, locations, buckets)
        rows = plan.feature_gradient
        sums = Scratch(rows.tile * sizes.channels, dtype)
        with layout.filling(grad_features) as into:
            cpu_feature_gradient.collect(
                rows, sizes, maps.table, locations, weights, buckets, grad, adds_first, into, sums
            )
