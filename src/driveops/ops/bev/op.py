import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, replay
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.symbols import holds
from driveops.ops._shared.cells import check_grid
from driveops.ops._shared.links.op import LIST_LINKS, SUM_LINKS, link_weights
from driveops.ops._shared.links.planes import sum_into_planes
from driveops.ops.bev import reference


@result
class BevGroups(NamedTuple):
    """Which points fall in which cell, from `bev_groups`. Its fields are not part of the API."""

    targets: Tensor
    rows: Tensor | None
    order: Tensor
    starts: Tensor
    sizes: tuple[int, ...]  # (B, Z, Y, X)

    def to(self, device: torch.device | str) -> "BevGroups":
        return BevGroups(*[each.to(device) if isinstance(each, Tensor) else each for each in self])  # type: ignore[arg-type]


def bev_groups(
    cells: Tensor, grid_size: Sequence[int], batch_size: int = 1, *, rows: Tensor | None = None
) -> BevGroups:
    """Groups points by cell for `bev_pool`. For a fixed camera rig, once is enough.

    Args:
        cells: (…, 4) integers as (batch, x, y, z), or (…, 3) for one sample. A point outside the grid is dropped.
        grid_size: Cells along x, y and z, as from `voxel_grid_size`.
        rows: (…) integers, the row of the features that each point takes, as from `frustum_cells`. A point whose row
            does not exist is dropped. By default each point has a row of its own.
    """
    checks.tensors(cells=cells)
    checks.optional_tensors(rows=rows)
    sizes = (checks.integer("batch_size", batch_size, 0), *checks.integers("grid_size", grid_size, 3, 1)[::-1])
    return BevGroups(*replay.run_operators(_group_cells, cells, rows, sizes))


def _group_cells(cells: Tensor, rows: Tensor | None, sizes: tuple[int, ...]) -> tuple[Any, ...]:
    targets = NUMBER_CELLS.call(cells, sizes)
    if rows is not None:
        checks.dtype("rows", rows, checks.INTEGERS)
        checks.shape("rows", rows, tuple(cells.shape[:-1]), "(…)")
        checks.same_device("cells", cells, rows=rows)
    return tuple(group_numbered(targets, rows, sizes))


def group_numbered(targets: Tensor, rows: Tensor | None, sizes: tuple[int, ...]) -> BevGroups:
    """From the cells' (E,) numbers in a grid of `sizes`."""
    order, starts = LIST_LINKS.call(targets, math.prod(sizes))
    if rows is not None:  # The groups outlive the call, and the caller may write to its own tensor again.
        rows = rows.clone(memory_format=torch.contiguous_format).flatten()
    return BevGroups(targets, rows, order, starts, sizes)


def bev_pool(features: Tensor, groups: BevGroups, depth: Tensor | None = None) -> Tensor:
    """Sums the features of the points in each cell. Autocast casts nothing.

    Args:
        features: (…, C), read as rows. With the groups of a frustum, (B, M, H, W, C).
        depth: A weight for each point, in the order of the cells that were grouped; for a frustum, (B, M, D, H, W).
            Its product with the features is never stored.

    Returns:
        (B, C, Z, Y, X), with the channels innermost in memory.
    """
    _check_types(features, groups, depth)
    return replay.run_operators(_pool, features, depth, *groups)


def _pool(features: Tensor, depth: Tensor | None, *fields: Any) -> Tensor:
    groups = BevGroups(*fields)
    sums = SUM_LINKS.call(*_links(features, groups, depth))
    return sums.view(*groups.sizes, features.shape[-1]).movedim(-1, 1)


def pool_into_planes(features: Tensor, groups: BevGroups, depth: Tensor | None = None) -> Tensor:
    """As `bev_pool`, but contiguous."""
    _check_types(features, groups, depth)
    batch, *grid = groups.sizes
    planes = sum_into_planes(_links(features, groups, depth), batch, math.prod(grid))
    return planes.view(batch, features.shape[-1], *grid)


def _check_types(features: Tensor, groups: BevGroups, depth: Tensor | None) -> None:
    checks.tensors(features=features)
    checks.optional_tensors(depth=depth)
    if not isinstance(groups, BevGroups):
        raise TypeError(f"groups must be the result of bev_groups, got {type(groups).__name__}")


def _links(features: Tensor, groups: BevGroups, depth: Tensor | None) -> tuple[Any, ...]:
    """The arguments of SUM_LINKS."""
    if features.dim() < 2:
        raise ValueError(f"features must have shape (…, C), got {tuple(features.shape)}")
    checks.same_device("features", features, groups=groups.targets)
    rows = features.flatten(0, -2)
    points = groups.targets.shape[0]
    if groups.rows is None and not holds(rows.shape[0] == points):
        raise ValueError(f"features must have a row for each of the {points} points, got {tuple(features.shape)}")
    if depth is not None and not holds(depth.numel() == points):
        raise ValueError(f"depth must have a weight for each of the {points} points, got {tuple(depth.shape)}")
    checks.fits_memory("the grid_size of groups", math.prod(groups.sizes) * rows.shape[1] * rows.element_size())
    weights = None if depth is None else link_weights("depth", depth, features)
    return rows, weights, groups.rows, groups.targets, groups.order, groups.starts, math.prod(groups.sizes)


def _infer_numbers(cells: Tensor, sizes: list[int]) -> Tensor:
    if cells.dim() < 2 or cells.shape[-1] not in (3, 4):
        raise ValueError(f"cells must have shape (…, 4) or (…, 3), got {tuple(cells.shape)}")
    checks.dtype("cells", cells, checks.INTEGERS)
    if len(sizes) != 4:
        raise ValueError(f"sizes must be (B, Z, Y, X), got {sizes}")
    check_grid("grid_size", sizes)
    return cells.new_empty(math.prod(cells.shape[:-1]), dtype=torch.int64)


def _infer_lift_splat_numbers(cells: Tensor, sizes: list[int]) -> Tensor:
    checks.rank("cells", cells, 2, "(N, 4)")
    checks.shape("cells", cells, (cells.shape[0], 4), "(N, 4)")
    return _infer_numbers(cells, sizes)


NUMBER_CELLS = Operator(
    "number_bev_cells(Tensor cells, SymInt[] sizes) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer_numbers,
    reference=reference.number_bev_cells,
    differentiable=False,
)
# The same for cells whose columns are (y, x, z, batch), as Lift-Splat's descendants have them.
NUMBER_LIFT_SPLAT_CELLS = Operator(
    "number_lift_splat_cells(Tensor cells, SymInt[] sizes) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer_lift_splat_numbers,
    reference=reference.number_lift_splat_cells,
    differentiable=False,
)

publish(bev_pool, main=SUM_LINKS, helpers=(NUMBER_CELLS, LIST_LINKS))
