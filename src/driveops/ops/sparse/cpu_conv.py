"""Sparse convolution. For a tile of output sites and one tap, the pairs that exist are listed and multiplied."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, matmul, reduce, target
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.matmul import ADD, Left, Matrix, multiply, multiply_listed, pack_row, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, panel_width, prefetch
from driveops.ops.sparse.plan import plan_sites, plan_weights

_SITES_PER_BLOCK, _PAIRS_PER_PRODUCT = 1024, 128


class Sizes(NamedTuple):
    rows: int  # Of the features.
    sites: int
    taps: int
    channels: int
    outputs: int


class Pairs(NamedTuple):
    rows: Buffer
    sites: Buffer  # Counted from the tile's first.


def convolve(output: Tensor, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> None:
    if output.numel() == 0:
        return
    s, dtype = Sizes(len(features), len(table), *weight.shape), compute_dtype(features.dtype)
    plan = plan_sites(*s[1:], settings.current_platform())
    bias = zero_row(s.outputs, dtype) if bias is None else layout.dense(bias, dtype)
    tile, panels = min(plan.tile, s.sites), matmul.pack_panels(weight[:, None])
    scratch = (_pairs(tile), scratch_matrix(tile, s.outputs, dtype))
    _convolve(plan, s, layout.dense(features, dtype), table.contiguous(), panels, bias, output, *scratch)


def weight_gradient(grad_weight: Tensor, features: Tensor, grad: Tensor, table: Tensor) -> None:
    if grad_weight.numel() == 0:
        return
    s, dtype = Sizes(len(features), len(table), *grad_weight.shape), grad.dtype
    plan, chunks = plan_weights(*s[1:], settings.current_platform())
    pitch = round_up(s.outputs, target.current().panel_width(dtype))
    partial = Matrix(memory.empty(chunks * s.taps * s.channels * pitch, dtype), pitch)
    scratch = scratch_matrix(_PAIRS_PER_PRODUCT, s.channels, dtype), Scratch(_PAIRS_PER_PRODUCT * pitch, dtype)
    operands = (layout.dense(features, dtype), table.contiguous(), grad)
    _sum_chunks(plan, s, chunks, *operands, partial, _pairs(_SITES_PER_BLOCK), *scratch)
    totals = reduce.sum_middle_axis(partial.data, 1, chunks, s.taps * s.channels * pitch)
    grad_weight.copy_(totals.view(s.taps, s.channels, pitch)[..., : s.outputs])


def _pairs(most: int) -> Pairs:
    return Pairs(Scratch(most, torch.int64), Scratch(most, torch.int64))  # type: ignore[arg-type]


@inline
def _list_pairs(s: Sizes, table: Buffer, first: int, count: int, tap: int, features: Buffer, pairs: Pairs) -> int:
    total = 0
    for site in range(count):  # Without a branch, which would be hard to predict.
        row = table[(first + site) * s.taps + tap]
        pairs.rows[total], pairs.sites[total] = row, site
        total += (row >= 0) & (row < s.rows)
    for pair in range(total):
        for channel in range(0, min(s.channels, 32), 16):
            prefetch(features, pairs.rows[pair] * s.channels + channel)
    return total


@kernel
def _convolve(
    share: Share,
    s: Sizes,
    features: Buffer,
    table: Buffer,
    panels: Buffer,
    bias: Buffer,
    output: Buffer,
    pairs: Pairs,
    sums: Matrix,
) -> None:
    width = panel_width(panels)
    per_tap = (s.outputs + width - 1) // width * width * s.channels
    for first in range(share.start, share.stop, share.tile):
        count = min(share.tile, share.stop - first)
        for site in range(count):
            copy_row(bias, sums.data + site * sums.pitch, s.outputs)
        for tap in range(s.taps):
            total, left = _list_pairs(s, table, first, count, tap, features, pairs), Matrix(features, s.channels)
            multiply_listed(left, pairs.rows, panels + tap * per_tap, sums, pairs.sites, total, s.channels, s.outputs)
        for site in range(count):
            copy_row(sums.data + site * sums.pitch, output + (first + site) * s.outputs, s.outputs)


@kernel
def _sum_chunks(
    share: Share,
    s: Sizes,
    chunks: int,
    features: Buffer,
    table: Buffer,
    grad: Buffer,
    partial: Matrix,
    pairs: Pairs,
    gathered: Matrix,
    panels: Buffer,
) -> None:
    """Fills `partial`, (chunks, K, C) rows of Cout."""
    per_unit, unit = s.channels * partial.pitch, share.start
    fill_row(partial.data + share.start * per_unit, 0.0, (share.stop - share.start) * per_unit)
    while unit < share.stop:
        chunk, first_tap = divmod(unit, s.taps)
        stop_tap, stop = min(s.taps, first_tap + share.stop - unit), s.sites * (chunk + 1) // chunks
        for first in range(s.sites * chunk // chunks, stop, _SITES_PER_BLOCK):
            for tap in range(first_tap, stop_tap):
                total = _list_pairs(s, table, first, min(_SITES_PER_BLOCK, stop - first), tap, features, pairs)
                sums = Matrix(partial.data + (chunk * s.taps + tap) * per_unit, partial.pitch)
                for done in range(0, total, _PAIRS_PER_PRODUCT):
                    depth = min(_PAIRS_PER_PRODUCT, total - done)
                    for step in range(depth):
                        row, site = pairs.rows[done + step], first + pairs.sites[done + step]
                        copy_row(features + row * s.channels, gathered.data + step * gathered.pitch, s.channels)
                        pack_row(grad + site * s.outputs, step, depth, s.outputs, panels)
                    left = Left(gathered.data, 1, gathered.pitch)
                    multiply(left, panels, depth * panel_width(panels), sums, s.channels, depth, s.outputs, ADD)
        unit += stop_tap - first_tap
