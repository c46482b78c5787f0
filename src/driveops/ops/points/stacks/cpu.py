import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.checks import LARGEST_INT
from driveops.core.plan import streaming_plan
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops.points.stacks.reference import FORMS

_ROWS = FORMS.index("rows")
_NEAREST = FORMS.index("nearest")


def renumber_in_stack(
    output: Tensor, index: Tensor, counts: Tensor | None, index_counts: Tensor | None, form: str
) -> None:
    if output.numel() == 0:
        return
    if counts is None or index_counts is None:
        counts = index_counts = torch.full((1,), LARGEST_INT, dtype=torch.int64, device="cpu")
    rows, slots = index.shape
    plan = streaming_plan("row", rows, 2 * slots, settings.current_platform())
    sizes = (layout.dense(counts, torch.int64), layout.dense(index_counts, torch.int64), len(counts))
    _renumber(plan, index.contiguous(), slots, *sizes, FORMS.index(form), output)


@kernel
def _renumber(
    share: Share, index: Buffer, slots: int, counts: Buffer, index_counts: Buffer, scans: int, form: int, output: Buffer
) -> None:
    first_point = 0
    first_row = 0
    for scan in range(scans):
        size = min(max(counts[scan], 0), LARGEST_INT)
        stop_row = first_row + min(max(index_counts[scan], 0), LARGEST_INT) if scan + 1 < scans else share.stop
        for row in range(max(first_row, share.start), min(stop_row, share.stop)):
            _renumber_row(index + row * slots, slots, first_point, size, form, output + row * slots)
        first_point += size
        first_row = stop_row


@inline
def _renumber_row(index: Buffer, slots: int, first_point: int, size: int, form: int, output: Buffer) -> None:
    """For a scan of `size` points, which start at the stack's `first_point`."""
    if form == _ROWS:
        for slot in range(slots):
            point = index[slot]
            output[slot] = first_point + point if (point >= 0) & (point < size) else -1
    elif form == _NEAREST:
        for slot in range(slots):
            output[slot] = index[slot] if index[slot] >= 0 else first_point
    else:
        first_hit = index[0]
        for slot in range(slots):
            point = index[slot] if index[slot] >= 0 else max(first_hit, 0)
            output[slot] = max(point - first_point, 0)
        if first_hit < 0:
            output[0] = -1
