import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.voxel_grid.grid import make_grid


def dynamic_voxelize(points: Tensor, voxel_size: list[float], point_range: list[float]) -> Tensor:
    grid = make_grid(tuple(voxel_size), tuple(point_range))
    positions = points.detach()[:, :3].to(compute_dtype(points.dtype))
    # Tensors, because torch divides by a Python number through its reciprocal on some devices.
    low, voxel, limits = (positions.new_tensor(field) for field in grid)
    cells = torch.floor((positions - low) / voxel)
    inside = ((cells >= 0) & (cells < limits)).all(dim=1, keepdim=True)
    return torch.where(inside, cells, -1).to(torch.int32)
