import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops._shared.cells import to_keys

LIFT_SPLAT_COLUMNS = (3, 2, 0, 1)  # Where batch, z, y and x are.
_BYTES_PER_POINT = 64  # Its interval, its place, its three ranks and its links, as int64.


def number_bev_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    """Each cell's place in the (B, Z, Y, X) grid; the grid's size for one that is outside it."""
    cells = cells.flatten(0, -2)
    batch = cells[:, :1] if cells.shape[1] == 4 else torch.zeros_like(cells[:, :1])
    return to_keys(torch.cat((batch, cells[:, -3:].flip(1)), dim=1), sizes)


def number_lift_splat_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    return to_keys(torch.stack([cells[:, column] for column in LIFT_SPLAT_COLUMNS], dim=1), sizes)


def intervals_are_runs(cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor, size: int) -> Tensor:
    runs, lengths = cells.unique_consecutive(return_counts=True)
    are_runs = torch.equal(interval_lengths.long(), lengths)
    are_runs = are_runs and torch.equal(interval_starts.long(), lengths.cumsum(0) - lengths)
    return ((runs >= 0) & (runs < size)).all() & (are_runs and len(runs.unique()) == len(runs))


def interval_points(cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor, size: int) -> tuple[Tensor, ...]:
    """As `covered_points`, less those whose cell is not among the `size` of the grid."""
    points, targets = covered_points(cells, interval_starts, interval_lengths)
    inside = (targets >= 0) & (targets < size)
    return points[inside], targets[inside]


def covered_points(cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor) -> tuple[Tensor, Tensor]:
    starts = interval_starts.long()
    exists = (starts >= 0) & (starts < len(cells))
    starts = starts[exists]
    lengths = interval_lengths[exists].long().minimum(len(cells) - starts).clamp(min=0)

    targets = cells[starts]
    sorted_targets, order = targets.sort(stable=True)
    has_later = sorted_targets[:-1] == sorted_targets[1:]
    lengths[order[:-1][has_later]] = 0

    check_covered(int(lengths.sum()))
    interval = torch.repeat_interleave(lengths)
    points_before = lengths.cumsum(0) - lengths
    points = torch.arange(len(interval), device=starts.device) + (starts - points_before)[interval]
    return points, targets[interval]


def check_covered(points: int) -> None:
    checks.fits_memory("interval_lengths", _BYTES_PER_POINT * points)
