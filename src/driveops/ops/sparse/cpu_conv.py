"""Sparse convolution.

A pair is an output site and the input row under one of its taps. Most taps have no row under them, so for a tile of
sites and one tap, the pairs that exist are listed, and only those are multiplied by the tap's (C, Cout) matrix.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import FLOATS_PER_LINE
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, reduce
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.matmul import Left, Matrix, scratch_matrix
from driveops.cpu.packing import factor_dtype, put_step, transposed, whole_steps
from driveops.cpu.rows import fill_row, prefetch_row
from driveops.cpu.vector import Buffer, lanes, load, prefetch, store, where
from driveops.ops.sparse import plan as cpu_plan
from driveops.ops.sparse.cpu_pairs import TAPS_AT_A_TIME, PairLists, Pairs, list_pairs, pairs_of, scratch_for_pairs
from driveops.ops.sparse.cpu_products import BLOCK, add_block, cut_into_strips, padded, put_row, starts_of

_AHEAD = 3 * BLOCK  # Pairs between the one that is read and the one that is prefetched.
_LINES_PER_BLOCK = 3  # At most so many of each stream are prefetched while a block of pairs is multiplied.
_SITES_PER_RUN = 1024  # The weight gradient lists the pairs of so many sites at a time,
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


class Operands(NamedTuple):
    """Room for one product of the weight gradient."""

    features: Matrix  # (pairs, C)
    grad: Buffer  # (pairs, Cout), in strips.
    channels: Buffer  # 0 to C − 1, and then the last again, to fill its block.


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
    factors = factor_dtype(features, weight, depth=sizes.channels)
    features = layout.dense(features, factors)
    strips = cut_into_strips(weight, factors)
    bias = zero_row(sizes.outputs, dtype) if bias is None else layout.dense(bias, dtype)
    addend: Any = output if residual is None else residual.contiguous()
    epilogue = Epilogue(addend, residual is not None, floor=0.0 if relu else -math.inf)
    tile = min(plan.tile, sizes.sites)
    pitch = padded(sizes.outputs, dtype)
    sums = Matrix(Scratch(tile * pitch, dtype), pitch)
    _convolve(plan, sizes, features, table.contiguous(), strips, bias, epilogue, output, scratch_for_pairs(tile), sums)


def weight_gradient(grad_weight: Tensor, features: Tensor, grad: Tensor, table: Tensor) -> None:
    """Sums each chunk of sites separately, and then the chunks, so that the order does not depend on the threads."""
    if grad_weight.numel() == 0:
        return
    sizes = _measure(features, grad_weight, table)
    dtype = compute_dtype(grad.dtype)
    factors = factor_dtype(features, grad)
    plan, chunks = cpu_plan.weight_gradient(settings.current_platform(), grad_weight, table)
    pitch = padded(sizes.outputs, dtype)
    chunk_size = sizes.taps * sizes.channels * pitch
    partial = Matrix(memory.empty(chunks * chunk_size, dtype), pitch)
    lists = scratch_for_pairs(_SITES_PER_RUN)
    operands = Operands(
        scratch_matrix(_PAIRS_PER_PRODUCT, sizes.channels, factors),
        Scratch(_PAIRS_PER_PRODUCT * pitch, factors),  # type: ignore[arg-type]
        Scratch(sizes.channels + BLOCK, torch.int32),  # type: ignore[arg-type]
    )
    features = layout.dense(features, factors)
    _sum_chunks(plan, sizes, chunks, features, table.contiguous(), grad, partial, lists, operands)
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
    strips: Buffer,
    bias: Buffer,
    epilogue: Epilogue,
    output: Buffer,
    lists: PairLists,
    sums: Matrix,
) -> None:
    """Fills (M, Cout) `output`: a tile of sums starts as the bias, gains each tap's products, and is written out.

    `features` is (N, C), `table` is (M, K), and `strips` is the weight as `cut_into_strips` leaves it.
    """
    feature_rows = Left(features, row_stride=sizes.channels, depth_stride=1)
    for first_site in range(share.start, share.stop, share.tile):
        site_count = min(share.tile, share.stop - first_site)
        for column in range(0, sums.pitch, lanes(bias)):
            start = load(bias, column, sizes.outputs - column)
            for site in range(site_count):
                store(sums.data, site * sums.pitch + column, start)

        for first_tap in range(0, sizes.taps, TAPS_AT_A_TIME):
            tap_count = min(TAPS_AT_A_TIME, sizes.taps - first_tap)
            entries = table + (first_site * sizes.taps + first_tap)
            list_pairs(entries, sizes.taps, site_count, tap_count, sizes.rows, lists)
            # A narrow layer would wait as long for memory as it multiplies. So the tile's residual and output, and
            # the next tile's table, are fetched a little with each block.
            turns = _LINES_PER_BLOCK * _count_blocks(lists, tap_count)
            table_step = _prefetch_step(site_count * sizes.taps, turns)
            output_step = _prefetch_step(site_count * sizes.outputs, turns)
            in_table = (first_site + site_count) * sizes.taps
            in_output = first_site * sizes.outputs
            for tap in range(tap_count):
                pairs = pairs_of(lists, tap)
                if pairs.length:
                    _fill_last_block(pairs, pairs_of(lists, min(tap + 1, tap_count - 1)))
                matrix = strips + (first_tap + tap) * sizes.channels * sums.pitch
                for first in range(0, pairs.length, BLOCK):
                    _prefetch_block(features, pairs.rows + (first + _AHEAD), sizes.channels)
                    for _ in range(_LINES_PER_BLOCK):
                        prefetch(table, in_table)
                        prefetch(output, in_output)
                        prefetch(epilogue.residual, in_output)
                        in_table += table_step
                        in_output += output_step
                    add_block(feature_rows, pairs.rows + first, matrix, sums, pairs.sites + first, sizes.channels)

        for site in range(site_count):
            _write_row(sums.data + site * sums.pitch, epilogue, output, first_site + site, sizes.outputs)


@inline
def _count_blocks(lists: PairLists, tap_count: int) -> int:
    blocks = 0
    for tap in range(tap_count):
        blocks += (lists.counts[tap] + BLOCK - 1) // BLOCK
    return blocks


@inline
def _prefetch_step(elements: int, turns: int) -> int:
    """Spreads the elements over the turns, but skips no cache line."""
    return min(FLOATS_PER_LINE, elements // max(turns, 1) + 1)


@inline
def _fill_last_block(pairs: Pairs, following: Pairs) -> None:
    """Repeats the last pair to the end of its block. After that go the next list's first rows, to be fetched early."""
    for extra in range(BLOCK - 1):
        pairs.rows[pairs.length + extra] = pairs.rows[pairs.length - 1]
        pairs.sites[pairs.length + extra] = pairs.sites[pairs.length - 1]
    stop = (pairs.length + BLOCK - 1) // BLOCK * BLOCK
    for extra in range(_AHEAD):
        pairs.rows[stop + extra] = following.rows[extra]


@inline
def _prefetch_block(features: Buffer, rows: Buffer, channels: int) -> None:
    starts = starts_of(rows, channels)
    for channel in range(0, channels, FLOATS_PER_LINE):
        prefetch(features, starts[0] + channel)
        prefetch(features, starts[1] + channel)
        prefetch(features, starts[2] + channel)
        prefetch(features, starts[3] + channel)
        prefetch(features, starts[4] + channel)
        prefetch(features, starts[5] + channel)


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
    lists: PairLists,
    operands: Operands,
) -> None:
    """Fills (chunks, K, C, Cout) `partial`: featuresᵀ × grad over the pairs of each chunk of sites and each tap.

    A unit of the share is one (chunk, tap). Those of one chunk go through its sites together, a run at a time, so
    that the run's part of `table` and `grad` stays in the cache.
    """
    unit_size = sizes.channels * partial.pitch
    fill_row(partial.data + share.start * unit_size, 0.0, (share.stop - share.start) * unit_size)
    for channel in range(sizes.channels + BLOCK):
        operands.channels[channel] = min(channel, sizes.channels - 1)

    unit = share.start
    while unit < share.stop:
        chunk, first_tap = divmod(unit, sizes.taps)
        tap_count = min(sizes.taps - first_tap, share.stop - unit, TAPS_AT_A_TIME)
        chunk_start = sizes.sites * chunk // chunks
        chunk_stop = sizes.sites * (chunk + 1) // chunks
        for first_site in range(chunk_start, chunk_stop, _SITES_PER_RUN):
            site_count = min(_SITES_PER_RUN, chunk_stop - first_site)
            entries = table + (first_site * sizes.taps + first_tap)
            list_pairs(entries, sizes.taps, site_count, tap_count, sizes.rows, lists)
            for tap in range(tap_count):
                sums = Matrix(partial.data + (unit + tap) * unit_size, partial.pitch)
                _add_pairs(sizes, features, grad + first_site * sizes.outputs, pairs_of(lists, tap), sums, operands)
        unit += tap_count


@inline
def _add_pairs(sizes: Sizes, features: Buffer, grad: Buffer, pairs: Pairs, sums: Matrix, operands: Operands) -> None:
    """Adds featuresᵀ × grad over some pairs to (C, Cout) `sums`."""
    channels = sizes.channels
    outputs = sizes.outputs
    for first in range(0, pairs.length, _PAIRS_PER_PRODUCT):
        count = min(_PAIRS_PER_PRODUCT, pairs.length - first)
        depth = whole_steps(operands.grad, count)  # The product sums over the pairs.
        for step in range(count):
            pair = first + step
            ahead = min(pair + _AHEAD, pairs.length - 1)
            prefetch_row(features + pairs.rows[ahead] * channels, channels)
            put_step(features + pairs.rows[pair] * channels, step, channels, operands.features)
            put_row(grad + pairs.sites[pair] * outputs, outputs, step, depth, sums.pitch, operands.grad)
        for channel in range(0, channels, BLOCK):
            block = operands.channels + channel
            add_block(transposed(operands.features), block, operands.grad, sums, block, depth)
