"""Pixel aggregation (PAN): unlabelled pixels join a labelled kernel whose mean embedding is close to theirs.

The result is Python's lists, so all of it runs on the CPU. Pixels are numbered in row-major order.
"""

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.ranking import row_chunks

_BYTES_OF_AN_EMPTY_GROUP = 256
_NEIGHBOURS = ((0, -1), (0, 1), (-1, 0), (1, 0))  # (down, across), in the order in which they are offered a label.


@outside_graphs
def group_pixels(
    score: Tensor,
    mask: Tensor,
    embedding: Tensor,
    kernel_label: Tensor,
    kernel_contour: Tensor | None,
    kernel_region_num: int,
    distance_threshold: float,
) -> list[list[float]]:
    """For each label, [mean score, pixel count, x₀, y₀, x₁, y₁, …]. Label 0 means none, and gets [0, 0].

    `embedding` is (H, W, D) and the other tensors are (H, W). Only pixels within `mask` can gain a label. With a
    `kernel_contour`, labels spread from it to neighbours, and the first to arrive stays. Without, a pixel takes the
    lowest label that is close, wherever that lies.
    """
    _check_maps(score, mask, embedding, kernel_label, kernel_contour)
    regions = checks.integer("kernel_region_num", kernel_region_num, minimum=0)
    threshold = checks.number("distance_threshold", distance_threshold, minimum=-torch.inf)
    vectors = embedding.detach().flatten(0, 1).to("cpu", compute_dtype(embedding.dtype))
    checks.fits_memory("kernel_region_num", regions * (_BYTES_OF_AN_EMPTY_GROUP + vectors.shape[1] * vectors.itemsize))
    labels = kernel_label.flatten().cpu().long().clamp(min=0)
    if len(labels) and labels.max() >= max(regions, 1):
        raise ValueError(f"kernel_label must be below kernel_region_num = {regions}, got {labels.max()}")

    means, counts = _means_by_label(vectors, labels, regions)
    is_free = mask.flatten().cpu().bool() & (labels == 0)
    limit = vectors.new_tensor(threshold).square()
    if kernel_contour is None:
        _take_lowest(labels, is_free, vectors, means, counts.nonzero()[:, 0], limit)
    else:
        seeds = (kernel_contour.flatten().cpu().bool() & (labels > 0)).nonzero()[:, 0]
        _grow(labels, is_free, vectors, means, seeds, limit, score.shape)
    return _describe(labels, score.detach().cpu(), regions)


def _check_maps(score: Tensor, mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor | None) -> None:
    checks.tensors(score=score, mask=mask, embedding=embedding, kernel_label=labels)
    checks.optional_tensors(kernel_contour=contour)
    checks.dtype("score", score, checks.FLOATS)
    checks.dtype("embedding", embedding, checks.FLOATS)
    checks.dtype("kernel_label", labels, checks.INTEGERS)
    checks.rank("score", score, 2, "(H, W)")
    checks.shape("embedding", embedding, (*score.shape, *embedding.shape[-1:]), "(H, W, D)")
    for name, tensor in (("mask", mask), ("kernel_label", labels), ("kernel_contour", contour)):
        if tensor is not None:
            checks.shape(name, tensor, tuple(score.shape), "(H, W)")


def _means_by_label(rows: Tensor, labels: Tensor, regions: int) -> tuple[Tensor, Tensor]:
    """The (R, D) means of (P, D) rows, and their (R,) counts. Both are 0 for label 0."""
    pixels = labels.nonzero()[:, 0]
    counts = labels[pixels].bincount(minlength=regions)
    sums = rows.new_zeros(regions, rows.shape[1]).index_add_(0, labels[pixels], rows[pixels])
    return sums / counts.clamp(min=1).unsqueeze(1), counts


def _are_close(vectors: Tensor, means: Tensor, limit: Tensor) -> Tensor:
    return (vectors - means).square_().sum(dim=-1) < limit


def _take_lowest(labels: Tensor, is_free: Tensor, vectors: Tensor, means: Tensor, used: Tensor, limit: Tensor) -> None:
    """Changes `labels`. Only the labels that are `used` have a mean."""
    free = is_free.nonzero()[:, 0]
    candidates = means[used]
    label_or_none = functional.pad(used, (0, 1))
    for chunk in row_chunks(0, len(free), candidates.numel()):
        is_close = _are_close(vectors[free[chunk], None], candidates, limit)
        labels[free[chunk]] = label_or_none[functional.pad(is_close, (0, 1), value=True).byte().argmax(dim=1)]


def _grow(
    labels: Tensor, is_free: Tensor, vectors: Tensor, means: Tensor, front: Tensor, limit: Tensor, size: torch.Size
) -> None:
    """Changes `labels` and `is_free`. A breadth-first search, a whole front at a time and in the order of its queue."""
    height, width = size
    down, across = torch.tensor(_NEIGHBOURS).unbind(1)
    first_offer = torch.empty_like(labels)
    while len(front):
        # A step off the map stays on its own pixel, which is not free.
        rows = (front[:, None] // width + down).clamp(0, height - 1)
        columns = (front[:, None] % width + across).clamp(0, width - 1)
        pixels = (rows * width + columns).flatten()
        offered = labels[front].repeat_interleave(len(_NEIGHBOURS))
        offers = (is_free[pixels] & _are_close(vectors[pixels], means[offered], limit)).nonzero()[:, 0]
        first_offer.scatter_reduce_(0, pixels[offers], offers, "amin", include_self=False)
        taken = offers[first_offer[pixels[offers]] == offers]
        front = pixels[taken]
        labels[front] = offered[taken]
        is_free[front] = False


def _describe(labels: Tensor, score: Tensor, regions: int) -> list[list[float]]:
    scores, counts = _means_by_label(score.reshape(-1, 1).to(compute_dtype(score.dtype)), labels, regions)
    pixels = labels.nonzero()[:, 0]
    pixels = pixels[labels[pixels].argsort(stable=True)]
    width = max(1, score.shape[1])
    places = torch.stack((pixels % width, pixels // width), dim=1).flatten().double().tolist()
    groups = zip(scores[:, 0].tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True)
    return [[mean, float(count), *places[2 * (end - count) : 2 * end]] for mean, count, end in groups]
