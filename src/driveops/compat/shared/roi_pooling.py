"""The entry points of RoI-aware pooling, which mmcv and OpenPCDet share but for their boxes."""

from typing import Any

import torch
from torch import Tensor

from driveops.compat.shared.outputs import add_to, check_output, fill
from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.ops.roi import member_lists
from driveops.ops.roi.member_lists import Grids
from driveops.ops.roi.op import pool_in_grids


def forward(grids: Grids, points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, method: int) -> None:
    """Fills the grids, which come zeroed. `method` is 0 for the maximum. `member_lists` describes the rest."""
    members, pooled, argmax = grids
    checks.rank("pooled", pooled, 5, "(R, X, Y, Z, C)")
    checks.rank("members", members, 5, "(R, X, Y, Z, max_pts_per_voxel)")
    member_lists.check_scene(points, features, boxes, hulls)
    grid = pooled.shape[1:4]
    slots = checks.integer("max_pts_per_voxel", members.shape[4], minimum=1)
    check_output("pooled", pooled, (len(boxes), *grid, features.shape[1]), features.dtype)
    check_output("argmax", argmax, tuple(pooled.shape), torch.int32)
    check_output("members", members, (len(boxes), *grid, slots), torch.int32)

    reduce = _reduction(method)
    scene = (points, features, boxes, hulls)
    if not is_on_gpu(points):
        member_lists.write(grids, *scene, reduce)
        return
    found = Grids(*member_lists.GRIDS.call(*scene, list(grid), slots, reduce))
    fill(members=(members, found.members), pooled=(pooled, found.pooled))
    if reduce == "max":
        fill(argmax=(argmax, found.argmax))


def backward(members: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, method: int) -> None:
    """A mean's gradient follows from `members`, and a maximum's from `argmax`."""
    checks.rank("grad_in", grad_in, 2, "(N, C)")
    arguments = (grad_out, members, argmax, len(grad_in), _reduction(method))
    member_lists.check_gradient(*arguments)
    if is_on_gpu(grad_out) and not torch.are_deterministic_algorithms_enabled():
        sums = member_lists.GRADIENT.call(*arguments)
    else:
        sums = member_lists.gradient(*arguments)
    add_to(grad_in=(grad_in, sums))


def pool_without_lists(
    points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, out_size: Any, slots: int, method: int
) -> Tensor:
    """What the libraries' modules return, for a plain CPU call.

    Their own way zeroes lists that are nine times as large as Part-A2's result. A GPU does that quickly, and would
    have to wait here.
    """
    member_lists.check_scene(points, features, boxes, hulls)
    grid = checks.integers("out_size", out_size, 3, minimum=1)
    most = checks.integer("max_pts_per_voxel", slots, minimum=1) - 1
    return pool_in_grids(points, features, boxes, hulls, grid, most, _reduction(method))


def _reduction(method: int) -> str:
    return "max" if method == 0 else "mean"
