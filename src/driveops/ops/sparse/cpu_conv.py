"""Sparse convolution.

A pair is an output site and the input row under one of its taps. Most taps have no row under them, so for a tile of
sites and one tap, the pairs that exist are listed, and only those are multiplied by the tap's (C, Cout) matrix.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import FLOATS_PER_LINE, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, matmul, reduce, target
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.matmul import ADD, Left, Matrix, multiply, multiply_listed, pack_row, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, panel_width, prefetch
from driveops.ops.sparse import plan as cpu_plan

_SITES_PER_BLOCK = 1024  # The weight gradient lists the pairs of so many sites at a time,
_PAIRS_PER_PRODUCT = 128  # and multiplies so many of them at a time.
_PREFETCHED_CHANNELS = 2 * FLOATS_PER_LINE


class Sizes(NamedTuple):
    rows: int  # N, of the features.
    sites: int  # M, of the output.
    taps: int  # K
    channels: int  # C
    outputs: int  # Cout


class Pairs(NamedTuple):
    rows: Buffer
    sites: Buffer  # Counted from the tile's first.


def convolve(output: Tensor, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> None:
    if output.numel() == 0:
        return
    sizes = _measure(features, weight, table)
    dtype = compute_dtype(features.dtype)
    plan = cpu_plan.sparse_conv(settings.current_platform(), features, weight, bias, table)
    bias = zero_row(sizes.outputs, dtype) if bias is None else layout.dense(bias, dtype)
    panels = matmul.pack_panels(weight[:, None])
    tile = min(plan.tile, sizes.sites)
    pairs = _scratch_for_pairs(tile)
    sums = scratch_matrix(tile, sizes.outputs, dtype)
    _convolve(plan, sizes, layout.dense(features, dtype), table.contiguous(), panels, bias, output, pairs, sums)


def weight_gradient(grad_weight: Tensor, features: Tensor, grad: Tensor, table: Tensor) -> None:
    """Sums each chunk of sites separately, and then the chunks, so that the order does not depend on the threads."""
    if grad_weight.numel() == 0:
        return
    sizes = _measure(features, grad_weight, table)
    dtype = grad.dtype
    plan, chunks = cpu_plan.weight_gradient(settings.current_platform(), grad_weight, table)
    pitch = round_up(sizes.outputs, target.current().panel_width(dtype))
    chunk_size = sizes.taps * sizes.channels * pitch
    partial = Matrix(memory.empty(chunks * chunk_size, dtype), pitch)
    pairs = _scratch_for_pairs(_SITES_PER_BLOCK)
    gathered = scratch_matrix(_PAIRS_PER_PRODUCT, sizes.channels, dtype)
    panels = Scratch(_PAIRS_PER_PRODUCT * pitch, dtype)
    features = layout.dense(features, dtype)
    _sum_chunks(plan, sizes, chunks, features, table.contiguous(), grad, partial, pairs, gathered, panels)
    totals = reduce.sum_middle_axis(partial.data, 1, chunks, chunk_size)
    grad_weight.copy_(totals.view(sizes.taps, sizes.channels, pitch)[..., : sizes.outputs])


def _measure(features: Tensor, weight: Tensor, table: Tensor) -> Sizes:
    taps, channels, outputs = weight.shape
    return Sizes(features.shape[0], table.shape[0], taps, channels, outputs)


def _scratch_for_pairs(most: int) -> Pairs:
    return Pairs(Scratch(most, torch.int64), Scratch(most, torch.int64))  # type: ignore[arg-type]


@inline
def _list_pairs(
    sizes: Sizes, table: Buffer, first_site: int, site_count: int, tap: int, features: Buffer, pairs: Pairs
) -> int:
    """Lists one tap's pairs for a run of sites, starts to fetch their rows, and returns how many there are."""
    count = 0
    for site in range(site_count):
        row = table[(first_site + site) * sizes.taps + tap]
        # The pair stays only if the count moves on. A branch would be hard to predict.
        pairs.rows[count] = row
        pairs.sites[count] = site
        count += (row >= 0) & (row < sizes.rows)
    for pair in range(count):
        for channel in range(0, min(sizes.channels, _PREFETCHED_CHANNELS), FLOATS_PER_LINE):
            prefetch(features, pairs.rows[pair] * sizes.channels + channel)
    return count


@kernel
def _convolve(
    share: Share,
    sizes: Sizes,
    features: Buffer,
    table: Buffer,
    panels: Buffer,
    bias: Buffer,
    output: Buffer,
    pairs: Pairs,
    sums: Matrix,
) -> None:
    """Fills (M, Cout) `output`: a tile of sums starts as the bias, gains each tap's products, and is copied out.

    `features` is (N, C), `table` is (M, K), and `panels` is the (K, C, Cout) weight as `pack_panels` leaves it.
    """
    channels = sizes.channels
    outputs = sizes.outputs
    width = panel_width(panels)
    padded_outputs = (outputs + width - 1) // width * width
    feature_rows = Matrix(features, channels)
    for first_site in range(share.start, share.stop, share.tile):
        site_count = min(share.tile, share.stop - first_site)
        for site in range(site_count):
            copy_row(bias, sums.data + site * sums.pitch, outputs)
        for tap in range(sizes.taps):
            pair_count = _list_pairs(sizes, table, first_site, site_count, tap, features, pairs)
            tap_weight = panels + tap * (padded_outputs * channels)
            multiply_listed(feature_rows, pairs.rows, tap_weight, sums, pairs.sites, pair_count, channels, outputs)
        for site in range(site_count):
            copy_row(sums.data + site * sums.pitch, output + (first_site + site) * outputs, outputs)


@kernel
def _sum_chunks(
    share: Share,
    sizes: Sizes,
    chunks: int,
    features: Buffer,
    table: Buffer,
    grad: Buffer,
    partial: Matrix,
    pairs: Pairs,
    gathered: Matrix,
    panels: Buffer,
) -> None:
    """Fills (chunks, K, C, Cout) `partial`: featuresᵀ × grad over the pairs of each chunk of sites and each tap.

    A unit of the share is one (chunk, tap). Those of one chunk go through its sites together, a block at a time, so
    that the block's part of `table` and `grad` stays in the cache.
    """
    channels = sizes.channels
    outputs = sizes.outputs
    unit_size = channels * partial.pitch
    gathered_transposed = Left(gathered.data, row_stride=1, depth_stride=gathered.pitch)
    fill_row(partial.data + share.start * unit_size, 0.0, (share.stop - share.start) * unit_size)

    unit = share.start
    while unit < share.stop:
        chunk, first_tap = divmod(unit, sizes.taps)
        stop_tap = min(sizes.taps, first_tap + share.stop - unit)
        chunk_start = sizes.sites * chunk // chunks
        chunk_stop = sizes.sites * (chunk + 1) // chunks
        for first_site in range(chunk_start, chunk_stop, _SITES_PER_BLOCK):
            site_count = min(_SITES_PER_BLOCK, chunk_stop - first_site)
            for tap in range(first_tap, stop_tap):
                pair_count = _list_pairs(sizes, table, first_site, site_count, tap, features, pairs)
                sums = Matrix(partial.data + (chunk * sizes.taps + tap) * unit_size, partial.pitch)
                for first_pair in range(0, pair_count, _PAIRS_PER_PRODUCT):
                    depth = min(_PAIRS_PER_PRODUCT, pair_count - first_pair)  # The product sums over the pairs.
                    for pair in range(depth):
                        row = pairs.rows[first_pair + pair]
                        site = first_site + pairs.sites[first_pair + pair]
                        copy_row(features + row * channels, gathered.data + pair * gathered.pitch, channels)
                        pack_row(grad + site * outputs, pair, depth, outputs, panels)
                    panel_stride = depth * panel_width(panels)
                    multiply(gathered_transposed, panels, panel_stride, sums, channels, depth, outputs, ADD)
        unit += stop_tap - first_tap
