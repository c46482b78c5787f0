from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.ops._shared.feature_maps import tables
from driveops.ops.aggregation import plan, reference
from driveops.ops.aggregation.sizes import measure


@result
class FeatureMaps(NamedTuple):
    """From `flatten_feature_maps`."""

    features: Tensor
    spatial_shapes: Tensor
    level_starts: Tensor


def deformable_aggregation(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Sparse4D's weighted sum of bilinear samples over P key points, M cameras and L levels.

    Under autocast `features` keeps its dtype, and `locations` and `weights` take f32.

    Args:
        features: (B, S, C), all maps flattened, as `flatten_feature_maps` makes them.
        spatial_shapes: (M, L, 2) integers, the height and width of each map.
        level_starts: (M, L) integers, the row of S where each map begins.
        locations: (B, A, P, M, 2), as (x, y) with the image from 0 to 1. One that is not strictly inside is skipped.
            Of the dtype of `features`, or f32.
        weights: (B, A, P, M, L, G), for G equal groups of consecutive channels. Of the dtype of `features`, or f32.

    Returns:
        (B, A, C).
    """
    checks.tensors(
        features=features,
        spatial_shapes=spatial_shapes,
        level_starts=level_starts,
        locations=locations,
        weights=weights,
    )
    return _FORWARD.call(features, spatial_shapes, level_starts, locations, weights)


def flatten_feature_maps(levels: Sequence[Tensor]) -> FeatureMaps:
    """The `features`, `spatial_shapes` and `level_starts` of `deformable_aggregation`.

    Args:
        levels: L tensors of shape (B, M, C, H, W), which differ only in H and W.

    Returns:
        (B, S, C) features in the order camera, level, y, x, and the two int64 tables on their device.
    """
    if not isinstance(levels, (list, tuple)):
        raise TypeError(f"levels must be a list of tensors, got {type(levels).__name__}")
    if len(levels) == 0:
        raise ValueError("levels must hold at least one tensor, got none")
    for index, level in enumerate(levels):
        name = f"levels[{index}]"
        checks.tensors(**{name: level})
        checks.rank(name, level, 5, "(B, M, C, H, W)")
        checks.shape(name, level, (*levels[0].shape[:3], *level.shape[3:]), "(B, M, C, H, W)")
        checks.dtype(name, level, (levels[0].dtype,))
        checks.same_device("levels[0]", levels[0], **{name: level})

    features = torch.cat([level.flatten(3).transpose(2, 3) for level in levels], dim=2).flatten(1, 2)
    sides = _as_tensor([side for level in levels for side in level.shape[3:]])
    spatial_shapes = sides.view(-1, 2).repeat(levels[0].shape[1], 1, 1)
    rows = spatial_shapes.prod(dim=2)
    level_starts = rows.flatten().cumsum(0).view_as(rows) - rows
    return FeatureMaps(features.contiguous(), spatial_shapes.to(features.device), level_starts.to(features.device))


def _as_tensor(sizes: list[Any]) -> Tensor:
    """`torch.jit.trace` shows each as a tensor, and follows it only through operations on that."""
    return torch.stack(sizes) if torch.jit.is_tracing() else torch.tensor(sizes, dtype=torch.int64, device="cpu")


def _infer(features: Tensor, *rest: Tensor) -> Tensor:
    sizes = measure(features, *rest)
    return features.new_empty((sizes.batch, sizes.anchors, sizes.channels))


_FORWARD = Operator(
    "deformable_aggregation(Tensor features, Tensor spatial_shapes, Tensor level_starts, Tensor locations, "
    "Tensor weights) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer,
    reference=reference.deformable_aggregation,
    plan=plan.deformable_aggregation,
    validate=tables.validate,
    autocast=tables.keep_coordinates_precise,
)
define_backward(_FORWARD, "features", "locations", "weights")

publish(deformable_aggregation, main=_FORWARD)
