"""Deformable RoI pooling: RoI align in which each bin is moved by an offset of its own.

RoIs differ in their numbers of samples. So all samples are numbered in one sequence, RoI after RoI and bin after bin,
and a piece of that sequence at a time becomes links from pixels to bins.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops.roi.regions import neighbours, read_rois

_SAMPLES_AT_A_TIME = 1 << 20


class _Bins(NamedTuple):
    """The B bins of all RoIs. A pair is (x, y), in pixels of the map."""

    images: Tensor  # (B,)
    corners: Tensor  # (B, 2)
    sides: Tensor  # (B, 2)
    grids: Tensor  # (B, 2) int64: how many samples it has along each axis.
    ends: Tensor  # (B,): how many samples it and the earlier bins have.


@outside_graphs
def deformable_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    """From (N, C, H, W) and (K, 5) RoIs to (K, C, …output_size), with gradients for `input` and `offset`.

    Args:
        offset: (K, 2, …output_size): each bin's move along x and y, in units of `gamma` times its RoI's side.
        sampling_ratio: A bin's samples along each axis. If it is not positive, one for each pixel, rounded up.
    """
    images, corners = read_rois(input, rois, output_size, spatial_scale)
    rows, columns = map(int, output_size)
    ratio = checks.integer("sampling_ratio", sampling_ratio, minimum=-checks.LARGEST_INT)
    if offset is None:
        offset = corners.new_zeros((len(rois), 2, rows, columns))
    checks.shape("offset", offset, (len(rois), 2, rows, columns), "(K, 2, …output_size)")
    checks.same_device("input", input, offset=offset)
    bins = _place_bins(images, corners * spatial_scale - 0.5, gamma * offset.to(corners.dtype), ratio)
    samples = _count_samples(bins)

    pixels = input.movedim(1, 3).contiguous().to(corners.dtype)
    if samples <= _SAMPLES_AT_A_TIME:
        pooled = _pool_samples(pixels, bins, 0, samples)
    else:  # The backward pass makes each piece's links again, so that it need not hold them all.
        pooled = pixels.new_zeros(())
        for start in range(0, samples, _SAMPLES_AT_A_TIME):
            stop = min(samples, start + _SAMPLES_AT_A_TIME)
            pooled = pooled + checkpoint(_pool_samples, pixels, bins, start, stop, use_reentrant=False)
    return pooled.view(len(rois), rows, columns, input.shape[1]).movedim(3, 1).to(input.dtype)


def _place_bins(images: Tensor, corners: Tensor, moves: Tensor, ratio: int) -> _Bins:
    """From (K,) images, (K, 4) corners, and (K, 2, rows, columns) moves in units of a RoI's side."""
    rows, columns = moves.shape[2:]
    starts = corners[:, None, None, :2]
    roi_sides = corners[:, None, None, 2:] - starts
    sides = roi_sides / corners.new_tensor((columns, rows))
    steps = [torch.arange(count, device=corners.device) for count in (columns, rows)]
    places = torch.stack(torch.meshgrid(*steps, indexing="xy"), dim=2)
    bin_corners = starts + roi_sides * moves.movedim(1, 3) + places * sides
    sides = sides.expand_as(bin_corners).flatten(0, 2)
    grids = sides.ceil().clamp(min=0).long() if ratio <= 0 else torch.full_like(sides, ratio, dtype=torch.int64)
    ends = grids.prod(dim=1).clamp(max=checks.LARGEST_INT + 1).cumsum(dim=0)  # The clamp keeps it from wrapping.
    return _Bins(images.repeat_interleave(rows * columns), bin_corners.flatten(0, 2), sides, grids, ends)


def _count_samples(bins: _Bins) -> int:
    samples = int(bins.ends[-1]) if len(bins.ends) else 0
    if samples > checks.LARGEST_INT:
        raise ValueError(f"rois must have at most {checks.LARGEST_INT:,} samples in all, got at least {samples:,}")
    return samples


def _pool_samples(pixels: Tensor, bins: _Bins, start: int, stop: int) -> Tensor:
    """From (N, H, W, C), what the samples from `start` to `stop` give to the (B, C) averages."""
    _, height, width, _ = pixels.shape
    numbers = torch.arange(start, stop, device=pixels.device)
    owners = torch.searchsorted(bins.ends, numbers, right=True)
    grids = bins.grids[owners]
    counts = grids.prod(dim=1)
    in_bin = numbers - (bins.ends[owners] - counts)
    places = torch.stack((in_bin % grids[:, 0], in_bin // grids[:, 0]), dim=1).to(pixels.dtype)
    x, y = (bins.corners.index_select(0, owners) + (places + 0.5) * bins.sides[owners] / grids).unbind(1)

    is_live = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    columns, column_weights = (torch.stack(pair, dim=1) for pair in neighbours(x.where(is_live, 0), width))
    rows, row_weights = (torch.stack(pair, dim=1) for pair in neighbours(y.where(is_live, 0), height))
    sources = (bins.images[owners, None] * height + rows)[:, :, None] * width + columns[:, None]
    sources = sources.where(is_live[:, None, None], -1)
    weights = (row_weights / counts[:, None])[:, :, None] * column_weights[:, None]
    links = (weights.flatten(), sources.flatten(), owners.repeat_interleave(4))
    return SUM_LINKS.call(pixels.flatten(0, 2), *links, None, None, len(bins.ends))
