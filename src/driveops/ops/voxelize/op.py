from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import checks, dynamo, symbols
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.operator import Operator
from driveops.core.plan import Plan
from driveops.core.platform import Platform
from driveops.ops.voxelize import reference
from driveops.ops.voxelize.grid import ANY_GRID, make_grid
from driveops.ops.voxelize.plan import plan_points


def dynamic_voxelize(points: Tensor, voxel_size: Sequence[float], point_range: Sequence[float]) -> Tensor:
    """The cell of each point, ``floor((point − low) / voxel_size)``, by a true f32 division (f64 for f64 points).

    Autocast casts nothing, and there is no gradient.

    Args:
        points: (N, F), with x, y and z in the first three columns. Any strides are read without a copy.
        voxel_size: (x, y, z).
        point_range: (x, y, z) of the lower corner, then of the upper one.

    Returns:
        (N, 3) int32 cells in (x, y, z) order; (−1, −1, −1) for a point that is outside the grid or not finite.
    """
    checks.tensors(points=points)
    return _FORWARD.call(
        points, checks.floats("voxel_size", voxel_size, 3), checks.floats("point_range", point_range, 6)
    )


def voxel_grid_size(voxel_size: Sequence[float], point_range: Sequence[float]) -> tuple[int, int, int]:
    """The number of cells along x, y and z: the range divided by the voxel size in f32, with halves rounded up."""
    voxel_size = symbols.fixed(checks.floats("voxel_size", voxel_size, 3))
    point_range = symbols.fixed(checks.floats("point_range", point_range, 6))
    x, y, z = _count_cells(voxel_size, point_range)
    return x + 0, y + 0, z + 0  # New numbers: Dynamo fails on the type of one that a constant function gave.


@dynamo.constant
def _count_cells(voxel_size: tuple[float, ...], point_range: tuple[float, ...]) -> tuple[int, ...]:
    return make_grid(voxel_size, point_range).cells


def check_scan(points: Tensor, voxel_size: list[float], point_range: list[float]) -> None:
    if points.dim() != 2 or points.shape[1] < 3:
        raise ValueError(f"points must have shape (N, F) with F at least 3, got {tuple(points.shape)}")
    checks.dtype("points", points, checks.FLOATS)
    make_grid(tuple(voxel_size), tuple(point_range))


def _infer(points: Tensor, voxel_size: list[float], point_range: list[float]) -> Tensor:
    check_scan(points, voxel_size, point_range)
    return points.new_empty((points.shape[0], 3), dtype=torch.int32)


def _plan(platform: Platform, points: Tensor, *_: list[float]) -> Plan:
    return plan_points(points.shape[0], platform)


_FORWARD = Operator(
    "dynamic_voxelize(Tensor points, float[] voxel_size, float[] point_range) -> Tensor",
    package=__package__,
    infer=_infer,
    reference=reference.dynamic_voxelize,
    plan=_plan,
    differentiable=False,
)
allow_changing_numbers(_FORWARD, **ANY_GRID)
