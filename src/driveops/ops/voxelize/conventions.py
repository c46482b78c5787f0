"""Voxelization with other libraries' cells. The CPU's kernels follow a `Convention`; a GPU takes further steps."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, memory
from driveops.core.backends import load_function
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops._shared.voxel_grid.grid import Convention
from driveops.ops._shared.voxel_grid.op import POINT_CELLS, check_scan
from driveops.ops.voxelize.hard import Voxels, hard_voxelize, read_settings
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size


def find_cells(
    points: Tensor, voxel_size: Any, point_range: Any, convention: Convention, room: Tensor | None = None
) -> Tensor:
    """As `dynamic_voxelize`, by a true division. The CPU's kernel writes into `room`, a contiguous (N, 3) of int32."""
    if not is_plain_cpu_call(points):
        return _in_order(dynamic_voxelize(points, voxel_size, point_range), convention)
    grid = (checks.floats("voxel_size", voxel_size, 3), checks.floats("point_range", point_range, 6))
    cells = POINT_CELLS.infer(points, *grid)
    cells = memory.prefer_huge_pages(cells if room is None else room)
    kernel: Any = POINT_CELLS.kernel("cpu")
    kernel(cells, points, *grid, convention)
    return cells


def find_voxels(
    points: Tensor, settings: tuple[Any, ...], convention: Convention, room: Tensor | None = None
) -> Voxels:
    """As `hard_voxelize`, whose other arguments are the `settings`.

    The CPU's kernels write the points into the first rows of `room`, a contiguous (max_voxels, max_points, F).
    """
    checks.tensors(points=points)
    if is_plain_cpu_call(points):
        settings = read_settings(*settings)
        check_scan(points, *settings[:2])
        kernel = load_function(f"{__package__}.cpu_hard", "hard_voxelize_by_convention")
        return Voxels(*kernel(points, settings, convention, room))
    found = _by_reciprocal(points, *settings) if convention.by_reciprocal else hard_voxelize(points, *settings)
    return Voxels(found.points, _in_order(found.cells, convention), found.counts)


def in_cells(xyz: Tensor, voxel_size: Any, point_range: Any) -> Tensor:
    """By the reciprocal of the voxel size, which moves some points on a cell's face."""
    low, voxel = xyz.new_tensor((point_range[:3], voxel_size), dtype=torch.float32)
    return (xyz - low) * voxel.reciprocal()


def _in_order(cells: Tensor, convention: Convention) -> Tensor:
    return cells.flip(1) if convention.reverses_axes else cells


def _by_reciprocal(points: Tensor, voxel_size: Any, point_range: Any, max_points: int, max_voxels: int) -> Voxels:
    """Each point gets its position in cells as three leading columns, and those are voxelized with voxels of size 1."""
    sizes = checks.floats("voxel_size", voxel_size, 3)
    limits = checks.floats("point_range", point_range, 6)
    grid_size = voxel_grid_size(sizes, limits)
    checks.dtype("points", points, checks.FLOATS)
    checks.rank("points", points, 2, "(N, F)")
    checks.shape("points", points[:, :3], (len(points), 3), "(N, at least 3)")
    rows = points.detach().to(compute_dtype(points.dtype))
    rows = torch.cat((in_cells(rows[:, :3], sizes, limits), rows), dim=1)
    voxels, cells, counts = hard_voxelize(rows, (1, 1, 1), (0, 0, 0, *grid_size), max_points, max_voxels)
    return Voxels(voxels[..., 3:].to(points.dtype).contiguous(), cells, counts)
