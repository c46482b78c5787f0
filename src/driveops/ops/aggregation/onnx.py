import itertools

from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.feature_maps.onnx import sample_map


def deformable_aggregation(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = compute_dtype(features.dtype)
    batch, anchors, _, cameras, levels, groups = weights.shape
    planes = features.to(dtype).mT  # (B, C, S)
    locations = locations.to(dtype)
    weights = weights.to(dtype).movedim(5, 1)  # (B, G, A, P, M, L)
    u, v = locations.unbind(-1)
    visible = (u > 0) & (u < 1) & (v > 0) & (v < 1)
    total = planes.new_zeros((batch, groups, features.shape[2] // groups, anchors))
    for camera, level in itertools.product(range(cameras), range(levels)):
        shape = spatial_shapes[camera, level]
        start = level_starts[camera, level]
        samples, live = sample_map(planes, shape, start, locations[:, :, :, camera], visible[..., camera])
        factors = weights[..., camera, level].where(live[:, None], 0.0)
        total = total + (samples.unflatten(1, (groups, -1)) * factors[:, :, None]).sum(dim=4)
    return total.flatten(1, 2).mT
