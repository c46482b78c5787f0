"""torchvision's RoI align, behind the checks that keep it within its memory."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.roi.regions import check_extremes, check_map_and_rois, check_sizes_for_torchvision

_MOST_SAMPLES = 2**26


def roi_align(
    input: Tensor, rois: Tensor, output_size: tuple[int, int], spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    """As torchvision's, from (N, C, H, W) and (K, 5) rows (image, x1, y1, x2, y2) to (K, C, …output_size)."""
    import torchvision.ops

    check_map_and_rois(input, rois)
    bins = checks.integers("output_size", output_size, 2, minimum=1)
    sampling_ratio = max(0, checks.integer("sampling_ratio", sampling_ratio, minimum=-checks.LARGEST_INT))
    shape = (len(rois), input.shape[1], *bins)
    check_sizes_for_torchvision(input, shape)
    dtype = compute_dtype(input.dtype)  # In a half type, corners would overflow after they were checked.
    rois = rois.to(dtype)
    _check_rois(rois, len(input), bins, spatial_scale, sampling_ratio)
    if input.numel() == 0:  # torchvision would read the map's last pixel. This is a sum of none, with a gradient.
        return input.sum().expand(shape)
    pooled = torchvision.ops.roi_align(input.to(dtype), rois, bins, spatial_scale, sampling_ratio, aligned)
    return pooled.to(input.dtype)


@outside_graphs
def _check_rois(rois: Tensor, images: int, bins: tuple[int, ...], scale: float, sampling_ratio: int) -> None:
    """torchvision reads whichever image a RoI names, makes integers of its corners, and tabulates all its samples."""
    if len(rois) == 0:
        return
    corners = rois[:, 1:].float() * scale
    sides = (corners[:, 2:] - corners[:, :2]).abs()
    # With no ratio, a bin has a sample for each of its pixels, rounded up.
    adaptive_samples = (sides + sides.new_tensor(bins[::-1])).prod(dim=1)
    extremes = torch.stack((*rois[:, 0].float().aminmax(), corners.abs().max(), adaptive_samples.max()))
    first, last, reach, samples = extremes.tolist()  # Together, so that a GPU waits once.
    check_extremes(images, first, last, reach)
    if sampling_ratio > 0:
        samples = bins[0] * bins[1] * sampling_ratio**2
    if samples > _MOST_SAMPLES:
        raise ValueError(f"rois must each have at most {_MOST_SAMPLES:,} samples, got {samples:,.0f}")
