import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype

_LEAST_MOTION = 0.1


def path_headings(anchors: Tensor, origin_pos: Tensor | None) -> Tensor:
    """The (B, A, T) headings along (B, A, T, 2) paths that start from (B, 2) origins, or from 0. No gradient.

    A step that gains no more than 0.1 in both x and y keeps the heading before it, which is 0 at first. The test is
    signed, as in mx_driving, so a step towards negative x and y counts as standing still.
    """
    checks.tensors(anchors=anchors)
    checks.optional_tensors(origin_pos=origin_pos)
    checks.dtype("anchors", anchors, checks.FLOATS)
    checks.rank("anchors", anchors, 4, "(B, A, T, 2)")
    batch, paths, length, _ = anchors.shape
    checks.shape("anchors", anchors, (batch, paths, length, 2), "(B, A, T, 2)")
    checks.same_device("anchors", anchors, origin_pos=origin_pos)
    points = anchors.detach().to(compute_dtype(anchors.dtype))
    origins = points.new_zeros(batch, 2) if origin_pos is None else origin_pos.detach().to(points.dtype)
    checks.shape("origin_pos", origins, (batch, 2), "(B, 2)")

    starts = origins[:, None, None].expand(batch, paths, 1, 2)
    # Of dense inputs, atan2 would round the tail of each thread's share differently. These have a stride of 2.
    dx, dy = points.diff(dim=2, prepend=starts).contiguous().unbind(3)
    is_moving = (dx > _LEAST_MOTION) | (dy > _LEAST_MOTION)
    headings = torch.atan2(dy, dx).where(is_moving, 0)
    latest_move = torch.arange(length, device=anchors.device).where(is_moving, 0).cummax(dim=2).values
    return headings.gather(2, latest_move).to(anchors.dtype)
