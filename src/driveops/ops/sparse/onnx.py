"""An exported model cannot raise. A cell outside its grid reaches nothing, and of repeated ones the first counts."""

import functools
import math

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.cells import check_grid, to_keys
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.onnx_rows import (
    KeyTable,
    group_sorted,
    numbering,
    pick,
    quotient,
    rows_where,
    stable_order,
    with_last_row,
)
from driveops.ops.sparse.window import Window, as_window, output_grid

_DEPTH_AT_A_TIME = 512  # Of one matrix product, which bounds the rows that are gathered for it.


def sparse_conv(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    """Missing neighbours are multiplied as zeros. A runtime is quicker at that than at scattering products."""
    dtype = compute_dtype(features.dtype)
    rows = with_last_row(features.to(dtype))
    taps, channels, _ = weight.shape
    step = max(1, _DEPTH_AT_A_TIME // max(1, channels))
    products = [
        pick(rows, table[:, first : first + step]).flatten(1) @ weight[first : first + step].flatten(0, 1).to(dtype)
        for first in range(0, taps, step)
    ]
    output = functools.reduce(torch.add, products)
    return output if bias is None else output + bias.to(dtype)


def sparse_fused_conv(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    return Epilogue(residual, relu).apply(sparse_conv(features, weight, bias, table))


def sparse_max_pool(features: Tensor, table: Tensor) -> Tensor:
    rows = with_last_row(features.to(compute_dtype(features.dtype)), -math.inf)
    maxima = functools.reduce(torch.maximum, [pick(rows, column) for column in table.unbind(1)])
    return maxima.where((table >= 0).any(dim=1, keepdim=True), 0)


def sparse_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = as_window(*geometry)
    out_sizes = (sizes[0], *output_grid(tuple(sizes[1:]), window))
    # Both become (N, kx, ky, kz), an axis at a time.
    keys = cells[:, 0].long()
    is_reached = to_keys(cells, sizes) < math.prod(sizes)
    for axis, (kernel, stride, padding, dilation) in enumerate(zip(*window, strict=True), start=1):
        column = cells[(slice(None), axis, *[None] * axis)].long()
        scaled = column + (padding - dilation * torch.arange(kernel, device=cells.device))
        place = quotient(scaled.clamp(min=0), stride)
        keys = keys[..., None] * out_sizes[axis] + place
        is_reached = is_reached[..., None] & ((place * stride == scaled) & (place < out_sizes[axis]))
    keys = pick(keys.flatten(), rows_where(is_reached.flatten()))
    distinct = pick(keys, rows_where(KeyTable(keys, out_sizes).find(keys) == numbering(keys)))
    distinct = pick(distinct, stable_order(distinct))
    columns = [quotient(distinct, math.prod(out_sizes[axis + 1 :])) % out_sizes[axis] for axis in range(4)]
    return torch.stack(columns, dim=1).int()


def sparse_neighbours(cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    """Keys are those of a grid with a margin as wide as the window, so that no tap needs a test of its own."""
    window = as_window(*geometry)
    margins = [(kernel - 1) * dilation + 1 for kernel, dilation in zip(window.kernel, window.dilation, strict=True)]
    padded = (sizes[0], *[side + 2 * margin for side, margin in zip(sizes[1:], margins, strict=True)])
    check_grid("grid_size, with the window on each side,", padded)
    is_inside = to_keys(cells, sizes) < math.prod(sizes)
    keys = to_keys(cells.long() + cells.new_tensor((0, *margins)), padded).where(is_inside, math.prod(padded))
    corners = out_cells[:, 0].long().clamp(0, sizes[0] - 1)
    for axis, (stride, padding, margin) in enumerate(zip(window.stride, window.padding, margins, strict=True), start=1):
        corner = out_cells[:, axis].long() * stride + (margin - padding)
        corners = corners * padded[axis] + corner.clamp(0, sizes[axis] + margin)
    rows = KeyTable(keys, padded).find(corners[:, None] + _tap_keys(window, padded, keys))
    return rows.where(rows < cells.shape[0], -1)


def _tap_keys(window: Window, sizes: tuple[int, ...], like: Tensor) -> Tensor:
    """(K,): each tap's key, less that of its window's corner."""
    keys = [0]
    for kernel, dilation, side in zip(window.kernel, window.dilation, sizes[1:], strict=True):
        keys = [key * side + tap * dilation for key in keys for tap in range(kernel)]
    return like.new_tensor(keys)


def sparse_transpose(table: Tensor, rows: int) -> Tensor:
    sites = numbering(table).int()[:, None].expand_as(table)
    places = table.long().where(table >= 0, rows)
    return table.new_full((rows + 1, table.shape[1]), -1).scatter_reduce(0, places, sites, "amax")[:-1]


def sparse_distinct_cells(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    return group_sorted(cells, to_keys(cells, sizes) < math.prod(sizes))


def sparse_planes(features: Tensor, table: Tensor) -> Tensor:
    return pick(with_last_row(features), table).transpose(1, 2)


def sparse_row_grid(cells: Tensor, sizes: list[int]) -> Tensor:
    rows = numbering(cells).int()
    with_outside = rows.new_full((math.prod(sizes) + 1,), -1)
    return with_outside.scatter_reduce(0, to_keys(cells, sizes), rows, "amax")[:-1].view(sizes)
