"""What the poolings of image regions have in common. A RoI is a row (image, x1, y1, x2, y2)."""

import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype

_FURTHEST_CORNER = 2**24  # Beyond it, f32 cannot name every pixel.


def check_map_and_rois(input: Tensor, rois: Tensor) -> None:
    checks.rank("input", input, 4, "(N, C, H, W)")
    checks.dtype("input", input, checks.FLOATS)
    checks.shape("rois", rois, (*rois.shape[:1], 5), "(K, 5)")
    checks.same_device("input", input, rois=rois)


def check_sizes_for_torchvision(input: Tensor, output_shape: tuple[int, ...]) -> None:
    """It counts elements in 32 bits."""
    for name, count in (("input", input.numel()), ("the output", math.prod(output_shape))):
        if count > checks.LARGEST_INT:
            raise ValueError(f"{name} must have at most {checks.LARGEST_INT:,} elements, got {count:,}")


def check_extremes(images: int, first_image: float, last_image: float, reach: float) -> None:
    """`reach` is how far from the map's corner the RoIs go, in its pixels."""
    if not 0 <= first_image <= last_image < images:
        raise ValueError(f"rois must name images from 0 to {images - 1}, got {first_image:g} to {last_image:g}")
    if not reach < _FURTHEST_CORNER:
        raise ValueError(f"rois must lie within {_FURTHEST_CORNER:,} pixels of the feature map's corner, got {reach:g}")


def read_rois(input: Tensor, rois: Tensor, output_size: tuple[int, int], spatial_scale: float) -> tuple[Tensor, Tensor]:
    """Checks a pooling's arguments, and gives the RoIs' (K,) int64 images and (K, 4) corners, not yet scaled."""
    check_map_and_rois(input, rois)
    bins = math.prod(checks.integers("output_size", output_size, 2, minimum=1))
    checks.fits_memory("output_size", 4 * len(rois) * bins * max(input.shape[1], 5))
    rois = rois.detach().to(compute_dtype(input.dtype))
    if len(rois):
        reach = ((rois[:, 1:].abs().max() + 1) * spatial_scale).abs()
        check_extremes(len(input), *torch.stack((*rois[:, 0].aminmax(), reach)).tolist())  # So a GPU waits once.
    return rois[:, 0].long(), rois[:, 1:]


def neighbours(positions: Tensor, size: int) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The pixels on either side along one axis, and their weights. The edge's pixel continues beyond it."""
    positions = positions.clamp(0, size - 1)
    before = positions.long().clamp(max=size - 1)  # As a float, the last pixel of a long side may be rounded up.
    fraction = positions - before
    return (before, (before + 1).clamp(max=size - 1)), (1 - fraction, fraction)
