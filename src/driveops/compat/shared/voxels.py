"""The voxelizing entry points, which mmcv and BEVFusion share but for the order of their cells' axes."""

from typing import Any

import torch
from torch import Tensor

from driveops.compat.shared.outputs import fill
from driveops.core import checks
from driveops.ops._shared.into import can_overwrite, is_plain_cpu_call
from driveops.ops._shared.voxel_grid.grid import Convention
from driveops.ops.voxelize.conventions import find_cells, find_voxels


def fill_cells(points: Tensor, voxel_size: Any, coors_range: Any, coors: Tensor, convention: Convention) -> None:
    checks.tensors(points=points, coors=coors)
    if _are_ready(points, [coors], [torch.int32], [(*points.shape[:1], 3)]):
        find_cells(points, voxel_size, coors_range, convention, room=coors)
        torch.autograd.graph.increment_version(coors)
    else:
        fill(coors=(coors, find_cells(points, voxel_size, coors_range, convention)))


def fill_voxels(
    points: Tensor, settings: tuple[Any, ...], voxels: Tensor, coors: Tensor, counts: Tensor, convention: Convention
) -> int:
    """Fills the outputs' first rows, and says how many. The `settings` are the other arguments of `hard_voxelize`."""
    checks.tensors(points=points, voxels=voxels, coors=coors, num_points_per_voxel=counts)
    *_, max_points, max_voxels = settings
    shapes = [(max_voxels, max_points, *points.shape[1:]), (max_voxels, 3), (max_voxels,)]
    is_direct = _are_ready(points, [voxels, coors, counts], [points.dtype, torch.int32, torch.int32], shapes)
    found = find_voxels(points, settings, convention, voxels.detach() if is_direct else None)
    total = len(found.cells)
    outputs = {"coors": (coors[:total], found.cells), "num_points_per_voxel": (counts[:total], found.counts)}
    if is_direct:
        torch.autograd.graph.increment_version(voxels)
    else:
        outputs["voxels"] = (voxels[:total], found.points)
    fill(**outputs)
    return total


def _are_ready(points: Tensor, outputs: list[Tensor], dtypes: list[torch.dtype], shapes: list[tuple[Any, ...]]) -> bool:
    """Whether the kernels can write into the outputs, none of which could then be refused."""
    fit = all(output.shape == shape for output, shape in zip(outputs, shapes, strict=True))
    return is_plain_cpu_call(points, *outputs) and fit and can_overwrite(outputs, dtypes, (points,))
