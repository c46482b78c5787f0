"""`roi_aware_pool3d` in the tensors of Part-A2's extension, from which the gradient follows without a graph.

A member is a point in a cell of a box's grid. `members` is (R, X, Y, Z, P) int32: each cell's count, and then its first
P − 1 points. `argmax` is (R, X, Y, Z, C) int32: the point that holds each maximum, or −1.

Most cells are empty, so `write` and `gradient` touch only the others. A GPU would have to wait to learn which those
are, so there the two operators go through every cell instead.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends, load_function
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.boxes.table import Box, check_boxes, check_points_and_boxes, make_table, turned_back
from driveops.ops._shared.into import can_overwrite, is_plain_cpu_call
from driveops.ops._shared.links.gathering import gather_rows
from driveops.ops._shared.reduction.op import ARGMAX, REDUCE
from driveops.ops.roi.op import MEMBERS
from driveops.ops.roi.reference import cells_of

_CPU_MODULE = f"{__package__}.cpu_member_lists"


class Grids(NamedTuple):
    members: Tensor
    pooled: Tensor  # (R, X, Y, Z, C)
    argmax: Tensor  # A mean has no use for it.


def check_scene(points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None) -> None:
    checks.rank("points", points, 2, "(N, 3)")
    check_boxes("boxes", boxes, (7,), (2,), "M")
    check_points_and_boxes(points, boxes)
    checks.shape("features", features, (points.shape[0], *features.shape[-1:]), "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    checks.same_device("points", points, features=features, hulls=hulls)
    if hulls is not None:
        checks.shape("hulls", hulls, tuple(boxes.shape), "(R, 7)")
        checks.dtype("hulls", hulls, checks.FLOATS)


def write(grids: Grids, points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, reduce: str) -> None:
    """Pools (N, C) features by ``"max"`` or ``"mean"``, into grids whose `members` and `pooled` are zero.

    Args:
        hulls: The (R, 7) boxes with a margin, if they have one. A point in the margin joins the nearest cell.
    """
    scene = (points, features, boxes, hulls)
    if is_plain_cpu_call(*scene, *grids) and can_overwrite(grids, (torch.int32, features.dtype, torch.int32), scene):
        load_function(_CPU_MODULE, "write_lists")(grids, *scene, reduce)
        for output in grids:
            torch.autograd.graph.increment_version(output)
    else:
        _write_by_indexing(grids, *scene, reduce)


def _write_by_indexing(
    grids: Grids, points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, reduce: str
) -> None:
    *grid, slots = grids.members.shape[1:]
    if hulls is None:
        rows, cells = MEMBERS.call(points, boxes, grid, slots - 1)
    else:
        rows, cells = _members_with_margin(points.detach(), boxes.detach(), hulls.detach(), grid)
    cells, order = cells.sort(stable=True)
    places = torch.arange(len(cells), device=cells.device) - torch.searchsorted(cells, cells)
    is_kept = places < slots - 1
    rows, cells, places = (each[is_kept] for each in (rows[order], cells, places))
    occupied, group, counts = cells.unique_consecutive(return_inverse=True, return_counts=True)

    values = gather_rows(features.detach(), rows)
    _write_cells(grids.pooled, occupied, slice(None), REDUCE.call(values, group, len(occupied), reduce))
    if reduce == "max":
        grids.argmax.fill_(-1)
        _write_cells(grids.argmax, occupied, slice(None), rows[ARGMAX.call(values, group, len(occupied))])
    _write_cells(grids.members, occupied, 0, counts)
    _write_cells(grids.members, cells, 1 + places, rows)


def gradient(grad: Tensor, members: Tensor, argmax: Tensor, points: int, reduce: str) -> Tensor:
    """That of the (N, C) features, from that of `pooled`. A GPU skips an index that is beyond the N `points`."""
    grids = (grad, members, argmax)
    if is_plain_cpu_call(*grids) and all(each.is_contiguous() for each in grids):
        return load_function(_CPU_MODULE, "gradient")(*grids, points, reduce)
    return _gradient_by_indexing(*grids, points, reduce)


def _gradient_by_indexing(grad: Tensor, members: Tensor, argmax: Tensor, points: int, reduce: str) -> Tensor:
    occupied = members[..., 0].nonzero(as_tuple=True)
    grad = grad.detach()[occupied].to(compute_dtype(grad.dtype))
    channels = grad.shape[1]
    if reduce == "max":
        winners = argmax[occupied].long().clamp(min=-1)
        checks.index_within("argmax", winners, points)
        elements = winners * channels + torch.arange(channels, device=grad.device)
        elements = elements.where((winners >= 0) & (winners < points), -1)
        return REDUCE.call(grad.flatten(), elements.flatten(), points * channels, "sum").view(points, channels)
    lists = members[occupied]
    counts = lists[:, :1]
    cell, place = (torch.arange(lists.shape[1] - 1, device=grad.device) < counts).nonzero(as_tuple=True)
    rows = lists[cell, 1 + place]
    checks.index_within("members", rows, points)
    return REDUCE.call((grad / counts)[cell], rows, points, "sum")


def _members_with_margin(points: Tensor, boxes: Tensor, hulls: Tensor, grid: list[int]) -> tuple[Tensor, Tensor]:
    """All that the hulls hold: their rows, and their cells in the boxes themselves."""
    rows, box_index = MEMBERS.call(points, hulls, (1, 1, 1), checks.LARGEST_INT)
    dtype = compute_dtype(torch.promote_types(points.dtype, hulls.dtype))
    hull = Box(*make_table(hulls, dtype, solid=True)[:, box_index])
    x, y, z = points[rows, :3].to(dtype).unbind(1)
    offsets = (*turned_back(x - hull.x, y - hull.y, hull), z - hull.z)
    return rows, cells_of(box_index, offsets, (boxes[box_index, 3:6].to(dtype) / 2).unbind(1), grid)


def _write_cells(output: Tensor, cells: Tensor, columns: Tensor | slice | int, values: Tensor) -> None:
    """Into (R, X, Y, Z, …). Flattening an output whose strides do not allow it would write into a copy."""
    values = values.to(output.dtype)
    if output.is_contiguous():
        output.flatten(0, 3)[cells, columns] = values
    else:
        output[(*torch.unravel_index(cells, output.shape[:4]), columns)] = values


def _infer_grids(
    points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, grid: list[int], slots: int, reduce: str
) -> list[Tensor]:
    check_scene(points, features, boxes, hulls)
    checks.one_of("reduce", reduce, ("max", "mean"))
    cells = (boxes.shape[0], *checks.one_for_each_axis("grid_size", grid, 3, 1))
    channels = features.shape[1]
    bytes_per_cell = 4 * checks.integer("slots", slots, 1) + (4 + features.element_size()) * channels
    checks.fits_memory("grid_size", math.prod(cells) * bytes_per_cell)
    members = points.new_empty((*cells, slots), dtype=torch.int32)
    argmax = members.new_empty((*cells, channels if reduce == "max" else 0))
    return [members, features.new_empty((*cells, channels)), argmax]


def _fill_grids(
    points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, grid: list[int], slots: int, reduce: str
) -> Grids:
    grids = Grids(*[each.zero_() for each in _infer_grids(points, features, boxes, hulls, grid, slots, reduce)])
    write(grids, points, features, boxes, hulls, reduce)
    return grids


def check_gradient(grad: Tensor, members: Tensor, argmax: Tensor, points: int, reduce: str) -> None:
    checks.rank("members", members, 5, "(R, X, Y, Z, max_pts_per_voxel)")
    checks.integer("max_pts_per_voxel", members.shape[4], minimum=1)
    checks.dtype("members", members, checks.INTEGERS)
    checks.shape("grad", grad, (*members.shape[:4], *grad.shape[-1:]), "(R, X, Y, Z, C)")
    checks.dtype("grad", grad, checks.FLOATS)
    checks.shape("argmax", argmax, tuple(grad.shape), "(R, X, Y, Z, C)")
    checks.dtype("argmax", argmax, checks.INTEGERS)
    checks.same_device("grad", grad, members=members, argmax=argmax)
    checks.one_of("reduce", reduce, ("max", "mean"))
    checks.size("points", points)
    checks.fits_memory("points", 16 * points * (1 + grad.shape[4]))


def _infer_gradient(grad: Tensor, members: Tensor, argmax: Tensor, points: int, reduce: str) -> Tensor:
    check_gradient(grad, members, argmax, points, reduce)
    return grad.new_empty((points, grad.shape[4]), dtype=compute_dtype(grad.dtype))


_BACKENDS = Backends(__package__, gpu="gpu_member_lists")
GRIDS = Operator(
    "roi_grids(Tensor points, Tensor features, Tensor boxes, Tensor? hulls, int[] grid_size, int slots, str reduce) "
    "-> Tensor[]",
    backends=_BACKENDS,
    infer=_infer_grids,
    reference=_fill_grids,
    differentiable=False,
)
# Its GPU kernel adds atomically, and so in no fixed order.
GRADIENT = Operator(
    "roi_grids_gradient(Tensor grad, Tensor members, Tensor argmax, SymInt points, str reduce) -> Tensor",
    backends=_BACKENDS,
    infer=_infer_gradient,
    reference=gradient,
    differentiable=False,
)
