"""RoI pooling whose corners are not rounded: a bin takes the maximum of every pixel that it touches."""

import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.core.torch_private import without_autocast
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.roi.regions import check_sizes_for_torchvision, read_rois


@outside_graphs
def roi_max_pool(
    input: Tensor, rois: Tensor, output_size: tuple[int, int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    """From (N, C, H, W) and (K, 5) RoIs, whose second corner is their last pixel, to (K, C, …output_size).

    Returns:
        The maxima, which pass over NaN, and as int32 the first place y · W + x of each. An empty bin gives 0 and −1.
    """
    import torchvision  # noqa: F401 (it registers its operators)

    images, corners = read_rois(input, rois, output_size, spatial_scale)
    rows, columns = map(int, output_size)
    shape = (len(rois), input.shape[1], rows, columns)
    check_sizes_for_torchvision(input, shape)
    if input.numel() == 0 or len(rois) == 0:
        return input.new_zeros(shape), input.new_full(shape, -1, dtype=torch.int32)

    # torchvision rounds a RoI's corners. So each bin, whose corners are whole, becomes a RoI of one bin.
    left, right = _bin_edges(corners[:, 0], corners[:, 2], columns, spatial_scale)
    top, bottom = _bin_edges(corners[:, 1], corners[:, 3], rows, spatial_scale)
    fields = (images[:, None, None].to(left.dtype), left[:, None], top[:, :, None], right[:, None], bottom[:, :, None])
    bins = torch.stack(torch.broadcast_tensors(*fields), dim=3).flatten(0, 2)
    with without_autocast(input):  # It would make floats of the places.
        found = torch.ops.torchvision.roi_pool(input.detach().to(bins.dtype), bins, 1.0, 1, 1)
    maxima, places = (each.view(len(rois), rows, columns, -1).movedim(3, 1) for each in found)
    return maxima.to(input.dtype), places


@outside_graphs
def roi_max_pool_backward(grad: Tensor, rois: Tensor, places: Tensor, input_shape: torch.Size) -> Tensor:
    """The gradient of the input. A place that is out of range gets nothing."""
    if len(input_shape) != 4:
        raise ValueError(f"the input must have shape (N, C, H, W), got {tuple(input_shape)}")
    batch, channels, height, width = input_shape
    checks.shape("rois", rois, (*rois.shape[:1], 5), "(K, 5)")
    checks.rank("places", places, 4, "(K, C, rows, columns)")
    checks.dtype("places", places, checks.INTEGERS)
    checks.shape("places", places, (len(rois), channels, *places.shape[2:]), "(K, C, rows, columns)")
    checks.shape("grad", grad, tuple(places.shape), "(K, C, rows, columns)")
    images = rois.detach()[:, 0, None, None, None].long()
    checks.index_within("the images of rois", images, batch)
    is_real = (images >= 0) & (images < batch) & (places >= 0) & (places < height * width)
    planes = images * channels + torch.arange(channels, device=grad.device)[:, None, None]
    spare = math.prod(input_shape)
    targets = torch.where(is_real, planes * (height * width) + places, spare)
    sums = grad.new_zeros(spare + 1, dtype=compute_dtype(grad.dtype))
    sums.index_add_(0, targets.flatten(), grad.detach().flatten().to(sums.dtype))
    return sums[:spare].view(input_shape).to(grad.dtype)


def _bin_edges(first: Tensor, last: Tensor, bins: int, scale: float) -> tuple[Tensor, Tensor]:
    """Along one axis, the (K, bins) first and last pixels of each bin. An empty bin is put beside the map."""
    start = first[:, None] * scale
    length = (last[:, None] + 1) * scale - start
    step = length / length.new_full((), bins)  # With a Python number, CUDA would multiply by the reciprocal.
    edges = torch.arange(bins + 1, dtype=start.dtype, device=start.device) * step + start
    firsts = edges[:, :-1].floor()
    lasts = edges[:, 1:].ceil() - 1
    has_pixels = (length > 0) & (lasts >= firsts)
    return firsts.where(has_pixels, -1), lasts.where(has_pixels, -1)
