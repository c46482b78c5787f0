from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.feature_maps.onnx import sample_map


def deformable_attention(
    value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = compute_dtype(value.dtype)
    planes = value.to(dtype).permute(0, 2, 3, 1).flatten(0, 1)
    locations, weights = (each.to(dtype).transpose(1, 2).flatten(0, 1) for each in (locations, weights))
    total = planes.new_zeros((*planes.shape[:2], locations.shape[1]))
    for level in range(spatial_shapes.shape[0]):
        shape = spatial_shapes[level]
        start = level_starts[level]
        samples, live = sample_map(planes, shape, start, locations[:, :, level], wanted=None)
        total = total + (samples * weights[:, :, level].where(live, 0.0)[:, None]).sum(dim=3)
    return total.reshape(value.shape[0], -1, total.shape[2]).transpose(1, 2)
