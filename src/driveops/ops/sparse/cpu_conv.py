"""Sparse convolution.

A pair is an output site and the input row under one of its taps. Most taps have no row under them, so for a tile of
sites and one tap, the pairs that exist are listed, and only those are multiplied by the tap's (C, Cout) matrix.
"""

import math
from typing import Any, NamedTuple

from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, reduce, target
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.matmul import ADD, Left, Matrix, multiply, pack_row, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, lanes, load, panel_width, store, where
from driveops.ops.sparse import plan as cpu_plan
from driveops.ops.sparse.cpu_pairs import TAPS_AT_A_TIME, Pairs, list_pairs, pairs_of, scratch_for_pairs
from driveops.ops.sparse.cpu_products import Strips, cut_into_strips, multiply_listed

_SITES_PER_BLOCK = 1024  # The weight gradient lists the pairs of so many sites at a time,
_PAIRS_PER_PRODUCT = 128  # and multiplies so many of them at a time.


class Sizes(NamedTuple):
    rows: int  # N, of the features.
    sites: int  # M, of the output.
    taps: int  # K
    channels: int  # C
    outputs: int  # Cout


class Epilogue(NamedTuple):
    """What happens to a tile's sums on their way out."""

    residual: Buffer  # (M, Cout). Any tensor of the output's dtype if there is none.
    has_residual: int
    floor: float  # Lower sums become this: 0 for a ReLU, and otherwise −∞.


def convolve(
    output: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    residual: Tensor | None = None,
    relu: bool = False,
) -> None:
    if output.numel() == 0:
        return
    sizes = _measure(features, weight, table)
    dtype = compute_dtype(features.dtype)
    plan = cpu_plan.sparse_conv(settings.current_platform(), features, weight, bias, table)
    features = layout.dense(features, dtype)
    strips = cut_into_strips(weight, dtype)
    bias = zero_row(sizes.outputs, dtype) if bias is None else layout.dense(bias, dtype)
    addend: Any = output if residual is None else residual.contiguous()
    epilogue = Epilogue(addend, residual is not None, floor=0.0 if relu else -math.inf)
    tile = min(plan.tile, sizes.sites)
    pitch = round_up(sizes.outputs, strips.width)
    sums = Matrix(Scratch(tile * pitch, dtype), pitch)
    _convolve(plan, sizes, features, table.contiguous(), strips, bias, epilogue, output, scratch_for_pairs(tile), sums)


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
    pairs = scratch_for_pairs(_SITES_PER_BLOCK)
    gathered = scratch_matrix(_PAIRS_PER_PRODUCT, sizes.channels, dtype)
    panels = Scratch(_PAIRS_PER_PRODUCT * pitch, dtype)
    features = layout.dense(features, dtype)
    _sum_chunks(plan, sizes, chunks, features, table.contiguous(), grad, partial, pairs, gathered, panels)
    totals = reduce.sum_middle_axis(partial.data, 1, chunks, chunk_size)
    grad_weight.copy_(totals.view(sizes.taps, sizes.channels, pitch)[..., : sizes.outputs])


def _measure(features: Tensor, weight: Tensor, table: Tensor) -> Sizes:
    taps, channels, outputs = weight.shape
    return Sizes(features.shape[0], table.shape[0], taps, channels, outputs)


@kernel
def _convolve(
    share: Share,
    sizes: Sizes,
    features: Buffer,
    table: Buffer,
    weight: Strips,
    bias: Buffer,
    epilogue: Epilogue,
    output: Buffer,
    pairs: Pairs,
    sums: Matrix,
) -> None:
    """Fills (M, Cout) `output`: a tile of sums starts as the bias, gains each tap's products, and is written out.

    `features` is (N, C), and `table` is (M, K).
    """
    feature_rows = Matrix(features, sizes.channels)
    for first_site in range(share.start, share.stop, share.tile):
        site_count = min(share.tile, share.stop - first_site)
        for column in range(0, sums.pitch, lanes(bias)):
            start = load(bias, column, sizes.outputs - column)
            for site in range(site_count):
                store(sums.data, site * sums.pitch + column, start)
        for first_tap in range(0, sizes.taps, TAPS_AT_A_TIME):
            tap_count = min(TAPS_AT_A_TIME, sizes.taps - first_tap)
            entries = table + (first_site * sizes.taps + first_tap)
            list_pairs(entries, sizes.taps, site_count, tap_count, sizes.rows, pairs)
            for tap in range(tap_count):
                rows, sites, count = pairs_of(pairs, tap)
                multiply_listed(feature_rows, rows, weight, first_tap + tap, sums, sites, count, sizes.outputs)
        for site in range(site_count):
            _write_row(sums.data + site * sums.pitch, epilogue, output, first_site + site, sizes.outputs)


@inline
def _write_row(sums: Buffer, epilogue: Epilogue, output: Buffer, site: int, outputs: int) -> None:
    for column in range(0, outputs, lanes(sums)):
        total = load(sums, column)
        if epilogue.has_residual:
            total += load(epilogue.residual, site * outputs + column, outputs - column)
        total = where(total < epilogue.floor, epilogue.floor, total)  # Keeps NaN and −0, as torch does.
        store(output, site * outputs + column, total, outputs - column)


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
                list_pairs(table + (first_site * sizes.taps + tap), sizes.taps, site_count, 1, sizes.rows, pairs)
                pair_count = pairs.counts[0]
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
