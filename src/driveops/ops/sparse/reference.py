import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.cells import from_keys, outside_error, to_keys
from driveops.ops.sparse.bad_cells import check_sorted_sites
from driveops.ops.sparse.window import Window, as_window, output_grid


def sparse_conv(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    dtype = compute_dtype(features.dtype)
    rows, table = _with_zero_row(features, table)
    output = rows.new_zeros((len(table), weight.shape[2]))
    for column, matrix in zip(table.unbind(1), weight.to(dtype).unbind(0), strict=True):
        output = output + rows.index_select(0, column) @ matrix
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
    output = sparse_conv(features, weight, bias, table)
    if residual is not None:
        output = output + residual
    return output.relu() if relu else output


def sparse_max_pool(features: Tensor, table: Tensor) -> Tensor:
    rows, table = _with_zero_row(features, table)
    missing = len(features)
    winners = table.new_full((len(table), rows.shape[1]), missing)
    for column in table.unbind(1):
        value = rows.detach()[column]
        best = rows.detach().gather(0, winners)
        beats = (winners == missing) | (value > best) | (value.isnan() & ~best.isnan())
        winners = torch.where(beats & (column[:, None] != missing), column[:, None], winners)
    return rows.gather(0, winners)


def sparse_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = as_window(*geometry)
    out_sizes = (sizes[0], *output_grid(tuple(sizes[1:]), window))
    stride = cells.new_tensor((1, *window.stride), dtype=torch.int64)
    reached = []
    for shift in _shifts(window, cells):
        scaled = cells - shift
        keys = to_keys(scaled // stride, out_sizes)
        reached.append(keys[(scaled % stride == 0).all(dim=1) & (keys < math.prod(out_sizes))])
    return from_keys(torch.cat(reached).unique(), [max(1, size) for size in out_sizes])


def sparse_neighbours(cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = as_window(*geometry)
    keys, order = to_keys(cells, sizes).sort(stable=True)
    check_sorted_sites(cells, sizes, keys, order)
    keys, order = (torch.nn.functional.pad(each, (0, 1), value=-1) for each in (keys, order))
    corners = out_cells * cells.new_tensor((1, *window.stride), dtype=torch.int64)
    columns = []
    for shift in _shifts(window, cells):
        wanted = to_keys(corners + shift, sizes)
        place = torch.searchsorted(keys[:-1], wanted)
        columns.append(torch.where(keys[place] == wanted, order[place], -1).int())
    return torch.stack(columns, dim=1)


def sparse_transpose(table: Tensor, rows: int) -> Tensor:
    """The table that leads from each of `rows` input rows to the output sites."""
    sites = torch.arange(len(table), dtype=torch.int32, device=table.device)[:, None].expand_as(table)
    places = torch.where((table >= 0) & (table < rows), table, rows).long()
    return table.new_full((rows + 1, table.shape[1]), -1).scatter_(0, places, sites)[:rows]


def sparse_distinct_cells(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    keys, sites = torch.ops.driveops.number_cells(cells, sizes).unique(sorted=True, return_inverse=True)
    if len(keys) and keys[-1] == math.prod(sizes):
        raise outside_error(cells, sizes)
    return cells.new_empty((len(keys), len(sizes))).index_put_((sites,), cells), sites


def sparse_row_grid(cells: Tensor, sizes: list[int]) -> Tensor:
    rows = torch.arange(len(cells), dtype=torch.int32, device=cells.device)
    with_outside = rows.new_full((math.prod(sizes) + 1,), -1)
    return with_outside.scatter_reduce(0, to_keys(cells, sizes), rows, "amax")[:-1].view(sizes)


def sparse_planes(features: Tensor, table: Tensor) -> Tensor:
    rows, table = _with_zero_row(features, table)
    return rows[table].transpose(1, 2)


def _shifts(window: Window, like: Tensor) -> Iterator[Tensor]:
    """(K, 4): where each tap lies from the output cell times the stride."""
    axes = [
        range(-padding, kernel * dilation - padding, dilation)
        for kernel, padding, dilation in zip(window.kernel, window.padding, window.dilation, strict=True)
    ]
    return iter(like.new_tensor(list(itertools.product([0], *axes)), dtype=torch.int64))


def _with_zero_row(features: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """The features with a last row of zeros, and the table with that row for every missing neighbour."""
    rows = torch.nn.functional.pad(features.to(compute_dtype(features.dtype)), (0, 0, 0, 1))
    return rows, torch.where((table >= 0) & (table < len(features)), table, len(features)).long()
