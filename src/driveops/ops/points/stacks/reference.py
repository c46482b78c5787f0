import torch
from torch import Tensor

from driveops.core.checks import LARGEST_INT
from driveops.ops._shared.links.reference import sum_links

FORMS = (
    "rows",  # From indices within a scan to rows of the stack, with −1 for one that is outside its scan.
    "ball",  # From rows to indices within a scan. −1 repeats slot 0, and a row of them becomes (−1, 0, 0, …).
    "nearest",  # Rows stay as they are, and −1 becomes the scan's first row.
)


def renumber_in_stack(index: Tensor, counts: Tensor | None, index_counts: Tensor | None, form: str) -> Tensor:
    index = index.long()
    first: Tensor | int = 0
    size: Tensor | int = LARGEST_INT
    if counts is not None and index_counts is not None:
        counts = counts.clamp(0, LARGEST_INT)
        ends = index_counts.clamp(0, LARGEST_INT).cumsum(0)
        scan = torch.searchsorted(ends[:-1], torch.arange(len(index), device=index.device), right=True)[:, None]
        first = (counts.cumsum(0) - counts)[scan]
        size = counts[scan]
    if form == "rows":
        return torch.where((index >= 0) & (index < size), index + first, -1)
    if form == "nearest":
        return torch.where(index >= 0, index, first)
    within_scan = (index.where(index >= 0, index[:, :1].clamp(min=0)) - first).clamp(min=0)
    within_scan[:, :1].masked_fill_(index[:, :1] < 0, -1)
    return within_scan


def group_in_stack(features: Tensor, index: Tensor, counts: Tensor, index_counts: Tensor) -> Tensor:
    rows = renumber_in_stack(index, counts, index_counts, "rows").flatten()
    found = sum_links(features, weights=None, sources=rows, targets=None, order=None, starts=None, size=len(rows))
    return found.view(*index.shape, features.shape[1]).mT
