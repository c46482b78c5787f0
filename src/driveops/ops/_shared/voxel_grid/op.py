import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.operator import Operator
from driveops.ops._shared.voxel_grid import plan, reference
from driveops.ops._shared.voxel_grid.grid import ANY_GRID, make_grid


def check_scan(points: Tensor, voxel_size: list[float], point_range: list[float]) -> None:
    if points.dim() != 2 or points.shape[1] < 3:
        raise ValueError(f"points must have shape (N, F) with F at least 3, got {tuple(points.shape)}")
    checks.dtype("points", points, checks.FLOATS)
    make_grid(tuple(voxel_size), tuple(point_range))


def _infer(points: Tensor, voxel_size: list[float], point_range: list[float]) -> Tensor:
    check_scan(points, voxel_size, point_range)
    return points.new_empty((points.shape[0], 3), dtype=torch.int32)


POINT_CELLS = Operator(
    "dynamic_voxelize(Tensor points, float[] voxel_size, float[] point_range) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer,
    reference=reference.dynamic_voxelize,
    plan=plan.dynamic_voxelize,
    differentiable=False,
)
allow_changing_numbers(POINT_CELLS, **ANY_GRID)
