"""Neighbour tables from sorted keys. A key is a cell's number in its grid, z fastest.

The cells under one (x, y) column of taps are one run of the sorted keys, so a column takes one binary search. Grids
and windows are passed as `Size`s, so all the layers of a network share their binaries. Positions are worked out in 64
bits, in which no window overflows.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops.sparse.bad_cells import check_sorted_sites
from driveops.ops.sparse.gpu_map_plan import each_of, key_dtype, output_keys
from driveops.ops.sparse.window import as_window, most_reached, output_grid


def sparse_neighbours(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> None:
    window = as_window(*geometry)
    count = cells.shape[0]
    keys, order = _sort_sites(cells, sizes)
    columns = out_cells.shape[0] * window.kernel[0] * window.kernel[1]
    first_levels = count.bit_length()
    # Keys are distinct, so no more of them lie between two taps of a column than the taps are apart.
    later_levels = min(count, window.dilation[2]).bit_length()
    _find_neighbours(
        each_of(columns),
        keys,
        order,
        out_cells.contiguous(),
        table,
        count,
        columns,
        first_levels,
        later_levels,
        *sizes,
        *window.kernel,
        *window.stride,
        *window.padding,
        *window.dilation,
    )


def sparse_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = as_window(*geometry)
    out_sizes = (sizes[0], *output_grid(tuple(sizes[1:]), window))
    count = cells.shape[0]
    axes = zip(window.kernel, window.stride, window.dilation, strict=True)
    periods = [min(taps, stride // math.gcd(stride, dilation)) for taps, stride, dilation in axes]
    keys = cells.new_empty(1 + most_reached(window) * count, dtype=key_dtype(out_sizes))
    _list_output_keys(
        output_keys(count),
        cells.contiguous(),
        keys,
        count,
        *out_sizes,
        *window.kernel,
        *window.stride,
        *window.padding,
        *window.dilation,
        *periods,
    )
    distinct = keys.unique(sorted=True)  # It moves no indices as it sorts, which `sort` would.
    sites = distinct.shape[0] - 1  # The last is "outside".
    out_cells = cells.new_empty((sites, 4))
    _unpack(each_of(sites), distinct, out_cells, sites, *out_sizes[1:])
    return out_cells


def sparse_transpose(transposed: Tensor, table: Tensor, rows: int) -> None:
    entries = table.numel()
    _transpose(each_of(entries), table.contiguous(), transposed.fill_(-1), entries, table.shape[1], rows)


def _sort_sites(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """The sorted keys and the row of each. It waits to learn whether a cell is outside the grid or appears twice."""
    count = cells.shape[0]
    plan = each_of(count)
    keys = cells.new_empty(count, dtype=key_dtype(sizes))
    _list_keys(plan, cells.contiguous(), keys, count, *sizes)
    keys, order = keys.sort(stable=True)
    faults = cells.new_empty(plan.programs)
    _find_faults(plan, keys, faults, count, *sizes)
    if any(faults.tolist()):
        check_sorted_sites(cells, sizes, keys, order)
    return keys, order


@kernel
def _list_keys(
    cells: tl.tensor,
    keys: tl.tensor,
    count: Size,
    batch_size: Size,
    size_x: Size,
    size_y: Size,
    size_z: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (count,) `keys` from (count, 4) `cells`."""
    row = program(INDEX) * LANES + tl.arange(0, LANES)
    batch, x, y, z = _load_cells(cells, row, row < count)
    key = _key_or_outside(batch, x, y, z, batch_size, size_x, size_y, size_z)
    tl.store(keys + row, key, mask=row < count)


@kernel
def _find_faults(
    keys: tl.tensor,
    faults: tl.tensor,
    count: Size,
    batch_size: Size,
    size_x: Size,
    size_y: Size,
    size_z: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Sets this program's element of `faults` to whether one of its sorted keys is "outside" or equals the next."""
    place = program(INDEX) * LANES + tl.arange(0, LANES)
    key = tl.load(keys + place, mask=place < count, other=-1)
    following = tl.load(keys + place + 1, mask=place + 1 < count, other=-2)
    is_faulty = (key == following) | (key == _outside(batch_size, size_x, size_y, size_z))
    tl.store(faults + program(INDEX), tl.max(is_faulty.to(tl.int32)))


@kernel
def _find_neighbours(
    keys: tl.tensor,
    order: tl.tensor,
    out_cells: tl.tensor,
    table: tl.tensor,
    count: Size,
    columns: Size,
    first_levels: Size,
    later_levels: Size,
    batch_size: Size,
    size_x: Size,
    size_y: Size,
    size_z: Size,
    taps_x: Size,
    taps_y: Size,
    taps_z: Size,
    stride_x: Size,
    stride_y: Size,
    stride_z: Size,
    padding_x: Size,
    padding_y: Size,
    padding_z: Size,
    dilation_x: Size,
    dilation_y: Size,
    dilation_z: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of the (M, K) `table` of (M, 4) `out_cells`, seen as (columns, taps_z). A lane has one column.

    `keys` are the sorted ones of the `count` input cells, and `order` has the row of each. The search for a column's
    first tap has `first_levels` steps, and each later one goes on from there with `later_levels`.
    """
    column = program(INDEX) * LANES + tl.arange(0, LANES)
    wanted = column < columns
    site_and_tap_x, tap_y = split(column, taps_y)
    site, tap_x = split(site_and_tap_x, taps_x)
    batch, out_x, out_y, out_z = _load_cells(out_cells, site, wanted)
    x = out_x * stride_x - padding_x + tap_x.to(tl.int64) * dilation_x
    y = out_y * stride_y - padding_y + tap_y.to(tl.int64) * dilation_y
    z = out_z * stride_z - padding_z
    in_grid = wanted & _within(batch, batch_size) & _within(x, size_x) & _within(y, size_y)
    column_key = _key(batch, x, y, 0, size_x, size_y, size_z)

    place = tl.zeros((LANES,), INDEX)
    levels = first_levels
    for tap_z in range(taps_z):
        key = (column_key + tl.minimum(tl.maximum(z, 0), size_z)).to(keys.dtype.element_ty)
        place = _skip_smaller(keys, count, place, levels, key, in_grid)
        may_be_there = in_grid & _within(z, size_z) & (place < count)
        is_there = may_be_there & (tl.load(keys + place, mask=may_be_there, other=0) == key)
        row = tl.load(order + place, mask=is_there, other=-1)
        tl.store(table + column * taps_z + tap_z, row, mask=wanted)
        z += dilation_z
        levels = later_levels


@triton.jit
def _skip_smaller(
    keys: tl.tensor, count: tl.tensor, place: tl.tensor, levels: tl.tensor, key: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """The first place from `place` on whose key is not below `key`, given that it is less than 2^levels further."""
    for level in range(levels):
        ahead = place + (tl.cast(1, place.dtype) << (levels - 1 - level))
        exists = wanted & (ahead <= count)
        last_skipped = tl.load(keys + ahead - 1, mask=exists, other=0)
        place = tl.where(exists & (last_skipped < key), ahead, place)
    return place


@kernel
def _list_output_keys(
    cells: tl.tensor,
    keys: tl.tensor,
    count: Size,
    batch_size: Size,
    size_x: Size,
    size_y: Size,
    size_z: Size,
    taps_x: Size,
    taps_y: Size,
    taps_z: Size,
    stride_x: Size,
    stride_y: Size,
    stride_z: Size,
    padding_x: Size,
    padding_y: Size,
    padding_z: Size,
    dilation_x: Size,
    dilation_y: Size,
    dilation_z: Size,
    period_x: Size,
    period_y: Size,
    period_z: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Lists the keys of the output cells whose windows hold a block of (count, 4) `cells`. The sizes are the output's.

    Of each `period` taps along an axis, at most one leads to an output. `keys` is (groups of taps, count), with
    "outside" where a group leads to none. One more "outside" comes first, so that there always is one.
    """
    row = program(INDEX) * LANES + tl.arange(0, LANES)
    batch, x, y, z = _load_cells(cells, row, row < count)
    tl.store(keys, _outside(batch_size, size_x, size_y, size_z), mask=program(INDEX) == 0)
    at = 1 + row
    for group_x in range(tl.cdiv(taps_x, period_x)):
        out_x = _output_reached(x + padding_x, group_x, period_x, taps_x, stride_x, dilation_x)
        for group_y in range(tl.cdiv(taps_y, period_y)):
            out_y = _output_reached(y + padding_y, group_y, period_y, taps_y, stride_y, dilation_y)
            for group_z in range(tl.cdiv(taps_z, period_z)):
                out_z = _output_reached(z + padding_z, group_z, period_z, taps_z, stride_z, dilation_z)
                key = _key_or_outside(batch, out_x, out_y, out_z, batch_size, size_x, size_y, size_z)
                tl.store(keys + at, key, mask=row < count)
                at += count


@triton.jit
def _output_reached(
    padded: tl.tensor, group: tl.tensor, period: tl.tensor, taps: tl.tensor, stride: tl.tensor, dilation: tl.tensor
) -> tl.tensor:
    """Along one axis, the output that has the position `padded` under one of a group's taps, or else −1."""
    output = tl.full(padded.shape, -1, tl.int64)
    for tap in range(group * period, tl.minimum((group + 1) * period, taps)):
        start = padded - tl.cast(tap, tl.int64) * dilation
        quotient = tl.maximum(start, 0) // stride
        output = tl.where(quotient * stride == start, quotient, output)
    return output


@kernel
def _unpack(
    keys: tl.tensor,
    cells: tl.tensor,
    count: Size,
    size_x: Size,
    size_y: Size,
    size_z: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Turns a block of (count,) `keys` back into (count, 4) `cells`."""
    row = program(INDEX) * LANES + tl.arange(0, LANES)
    wanted = row < count
    rest, z = split(tl.load(keys + row, mask=wanted, other=0), size_z)
    rest, y = split(rest, size_y)
    batch, x = split(rest, size_x)
    tl.store(cells + 4 * row, batch, mask=wanted)
    tl.store(cells + 4 * row + 1, x, mask=wanted)
    tl.store(cells + 4 * row + 2, y, mask=wanted)
    tl.store(cells + 4 * row + 3, z, mask=wanted)


@kernel
def _transpose(
    table: tl.tensor,
    transposed: tl.tensor,
    entries: Size,
    taps: Size,
    rows: Size,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes into (rows, K) `transposed`, which is all −1, the site of each of a block of (M, K) `table`'s entries.

    A table should not have a row twice in a column. If it does, the last site wins, in whatever order programs run.
    """
    entry = program(INDEX) * LANES + tl.arange(0, LANES)
    site, tap = split(entry, taps)
    row = tl.load(table + entry, mask=entry < entries, other=-1).to(INDEX)
    tl.atomic_max(transposed + row * taps + tap, site.to(tl.int32), mask=_within(row, rows), sem="relaxed")


@triton.jit
def _load_cells(cells: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """The batch, x, y and z of some rows of (N, 4) `cells`, in 64 bits."""
    batch = tl.load(cells + 4 * row, mask=wanted, other=0).to(tl.int64)
    x = tl.load(cells + 4 * row + 1, mask=wanted, other=0).to(tl.int64)
    y = tl.load(cells + 4 * row + 2, mask=wanted, other=0).to(tl.int64)
    z = tl.load(cells + 4 * row + 3, mask=wanted, other=0).to(tl.int64)
    return batch, x, y, z


@triton.jit
def _within(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    return (position >= 0) & (position < size)


@triton.jit
def _key(
    batch: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, size_x: tl.tensor, size_y: tl.tensor, size_z: tl.tensor
) -> tl.tensor:
    return ((batch * size_x + x) * size_y + y) * size_z + z


@triton.jit
def _outside(batch_size: tl.tensor, size_x: tl.tensor, size_y: tl.tensor, size_z: tl.tensor) -> tl.tensor:
    """The key of every cell that is outside the grid. It sorts last."""
    return tl.cast(batch_size, tl.int64) * size_x * size_y * size_z


@triton.jit
def _key_or_outside(
    batch: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    batch_size: tl.tensor,
    size_x: tl.tensor,
    size_y: tl.tensor,
    size_z: tl.tensor,
) -> tl.tensor:
    in_grid = _within(batch, batch_size) & _within(x, size_x) & _within(y, size_y) & _within(z, size_z)
    key = _key(batch, x, y, z, size_x, size_y, size_z)
    return tl.where(in_grid, key, _outside(batch_size, size_x, size_y, size_z))
