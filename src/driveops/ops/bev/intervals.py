"""BEVDet's form of groups: runs of points, each of which goes to the cell of its first point."""

import torch
from torch import Tensor

from driveops.core import checks

_BYTES_PER_POINT = 64  # Its interval, its place, its three ranks and its links, as int64.


def points_of_intervals(cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The (E,) points that the (I,) intervals cover, and the cell that each goes to, from the (R,) points' `cells`.

    An interval is cut off at the last point, and dropped if it starts at none. Of two with one cell, the later stays.
    """
    for name, tensor in (("interval_starts", interval_starts), ("interval_lengths", interval_lengths)):
        checks.shape(name, tensor, (interval_starts.numel(),), "(I,)")
    starts = interval_starts.long()
    exists = (starts >= 0) & (starts < len(cells))
    starts = starts[exists]
    lengths = interval_lengths[exists].long().minimum(len(cells) - starts).clamp(min=0)

    targets = cells[starts]
    sorted_targets, order = targets.sort(stable=True)
    has_later = sorted_targets[:-1] == sorted_targets[1:]
    lengths[order[:-1][has_later]] = 0

    checks.fits_memory("interval_lengths", _BYTES_PER_POINT * int(lengths.sum()))
    interval = torch.repeat_interleave(lengths)
    points_before = lengths.cumsum(0) - lengths
    points = torch.arange(len(interval), device=starts.device) + (starts - points_before)[interval]
    return points, targets[interval]
