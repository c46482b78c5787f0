import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.cells import check_grid, to_keys
from driveops.ops._shared.onnx_rows import (
    KeyTable,
    count_members,
    numbering,
    pick,
    rows_where,
    stable_order,
    with_last_row,
)
from driveops.ops._shared.voxel_grid.grid import make_grid
from driveops.ops._shared.voxel_grid.reference import dynamic_voxelize


class _Lists(NamedTuple):
    """The points of V voxels. One that is in none counts as being in voxel V."""

    cells: Tensor  # (V, 3)
    voxel: Tensor  # (N,), that of each point.
    order: Tensor  # (N,), the points sorted by that.
    starts: Tensor  # (V,), each voxel's first place in `order`.
    counts: Tensor  # (V,), of the points that are kept.


def hard_voxelize(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...]:
    lists = _list_points(points, voxel_size, point_range, max_points, max_voxels)
    slots = torch.arange(max_points, device=points.device)
    places = torch.where(slots < lists.counts[:, None], lists.starts[:, None] + slots, -1)
    rows = pick(with_last_row(lists.order, -1), places)
    return pick(with_last_row(points.detach()), rows), lists.cells, lists.counts.int()


def voxel_means(points: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    lists = _list_points(points, *settings)
    voxels = lists.cells.shape[0]
    voxel = pick(lists.voxel, lists.order)
    is_kept = numbering(points) < pick(with_last_row(lists.starts + lists.counts), voxel)
    terms = pick(points.detach(), lists.order).to(widest_dtype(points.device))
    targets = voxel.where(is_kept, voxels)[:, None].expand_as(terms)
    sums = terms.new_zeros((voxels + 1, points.shape[1])).scatter_add(0, targets, terms)[:-1]
    return (sums / lists.counts[:, None]).to(points.dtype), lists.cells, lists.counts.int()


def _list_points(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> _Lists:
    sides = make_grid(tuple(voxel_size), tuple(point_range)).cells
    check_grid("the grid of voxel_size and point_range", sides)
    cells = dynamic_voxelize(points, voxel_size, point_range)
    keys = to_keys(cells, sides)
    is_inside = keys < math.prod(sides)
    first_in_cell = KeyTable(keys, (1, *sides)).find(keys).long()

    # Voxels are numbered in the order of their first points.
    opens_voxel = is_inside & (first_in_cell == numbering(points))
    number = pick(opens_voxel.long().cumsum(0) - 1, first_in_cell)
    has_voxel = is_inside & (number < max_voxels)
    first_points = rows_where(opens_voxel & has_voxel)
    voxel = number.where(has_voxel, first_points.shape[0])
    counts = count_members(voxel, first_points.shape[0])
    starts = counts.cumsum(0) - counts
    return _Lists(pick(cells, first_points), voxel, stable_order(voxel), starts, counts.clamp(max=max_points))
