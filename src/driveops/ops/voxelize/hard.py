from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.results import result
from driveops.ops._shared.recount import with_one_symbol
from driveops.ops._shared.voxel_grid.grid import ANY_GRID
from driveops.ops._shared.voxel_grid.op import check_scan
from driveops.ops.voxelize import reference


@result
class Voxels(NamedTuple):
    """V voxels, in the order in which their first points came.

    Attributes:
        points: (V, max_points, F), padded with zeros.
        cells: (V, 3) int32 (x, y, z); for a batch, (V, 4) with the scan's number first.
        counts: (V,) int32, the points that each holds.
    """

    points: Tensor
    cells: Tensor
    counts: Tensor


@result
class VoxelMeans(NamedTuple):
    """As `Voxels`, with the (V, F) mean of each voxel's points as `features`."""

    features: Tensor
    cells: Tensor
    counts: Tensor


def hard_voxelize(
    points: Tensor | Sequence[Tensor],
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int,
    max_voxels: int | None = None,
) -> Voxels:
    """The first `max_points` points of each of the first `max_voxels` voxels, with the cells of `dynamic_voxelize`.

    Time and memory follow the points, whatever the grid. There is no gradient.

    Args:
        points: (N, F), or a list of such scans, each of which gets `max_voxels`.
    """
    return Voxels(*_for_each_scan(_HARD, points, voxel_size, point_range, max_points, max_voxels))


def voxel_means(
    points: Tensor | Sequence[Tensor],
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int | None = None,
    max_voxels: int | None = None,
) -> VoxelMeans:
    """The mean of the points that `hard_voxelize` would keep in each voxel, without its padded tensor.

    Autocast casts nothing. There is no gradient; `dynamic_scatter` has one.

    Args:
        points: (N, F), or a list of such scans, each of which gets `max_voxels`.
        max_points: By default every point counts.
    """
    max_points = checks.LARGEST_INT if max_points is None else max_points
    return VoxelMeans(*_for_each_scan(_MEANS, points, voxel_size, point_range, max_points, max_voxels))


def read_settings(voxel_size: Any, point_range: Any, max_points: Any, max_voxels: Any) -> tuple[Any, ...]:
    """The operators' arguments after the points."""
    return (
        checks.floats("voxel_size", voxel_size, 3),
        checks.floats("point_range", point_range, 6),
        checks.integer("max_points", max_points, minimum=1),
        checks.LARGEST_INT if max_voxels is None else checks.integer("max_voxels", max_voxels, minimum=0),
    )


def _for_each_scan(
    operator: DataDependentOperator, points: Any, voxel_size: Any, point_range: Any, max_points: Any, max_voxels: Any
) -> tuple[Tensor, ...]:
    settings = read_settings(voxel_size, point_range, max_points, max_voxels)
    if not isinstance(points, (list, tuple)):
        checks.tensors(points=points)
        return operator.call(points, *settings)
    if len(points) == 0:
        raise ValueError("points must hold at least one scan, got none")
    for index, scan in enumerate(points):
        name = f"points[{index}]"
        checks.tensors(**{name: scan})
        checks.rank(name, scan, 2, "(N, F)")
        checks.shape(name, scan, (scan.shape[0], points[0].shape[1]), "(N, F)")
        checks.dtype(name, scan, (points[0].dtype,))
        checks.same_device("points[0]", points[0], **{name: scan})
    voxels, cells, counts = zip(*[operator.call(scan, *settings) for scan in points], strict=True)
    numbered = [torch.nn.functional.pad(each, (1, 0), value=index) for index, each in enumerate(cells)]
    return with_one_symbol(torch.cat(voxels), torch.cat(numbered), torch.cat(counts))


def _check(points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int) -> None:
    check_scan(points, voxel_size, point_range)
    checks.integer("max_points", max_points, minimum=1)
    checks.integer("max_voxels", max_voxels, minimum=0)


def _allocate(
    total: int, points: Tensor, voxel_size: Any, point_range: Any, max_points: int, _: int
) -> tuple[Tensor, ...]:
    cells, counts = (points.new_empty(shape, dtype=torch.int32) for shape in ((total, 3), (total,)))
    return points.new_empty((total, max_points, points.shape[1])), cells, counts


def _allocate_means(total: int, points: Tensor, *_: Any) -> tuple[Tensor, ...]:
    cells, counts = (points.new_empty(shape, dtype=torch.int32) for shape in ((total, 3), (total,)))
    return points.new_empty((total, points.shape[1])), cells, counts


def _declare(name: str, allocate: Callable[..., tuple[Tensor, ...]]) -> DataDependentOperator:
    operator = DataDependentOperator(
        f"{name}(Tensor points, float[] voxel_size, float[] point_range, int max_points, int max_voxels) "
        "-> (Tensor, Tensor, Tensor)",
        backends=Backends(__package__, cpu="cpu_hard", gpu="gpu_hard", onnx="onnx"),
        check=_check,
        allocate=allocate,
        reference=getattr(reference, name),
        feeds_layers=True,
    )
    allow_changing_numbers(operator, **ANY_GRID)
    return operator


_HARD = _declare("hard_voxelize", _allocate)
_MEANS = _declare("voxel_means", _allocate_means)

publish(hard_voxelize, main=_HARD)
publish(voxel_means, main=_MEANS)
