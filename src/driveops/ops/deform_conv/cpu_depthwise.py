"""Depthwise convolution, whose matrix products would be one channel wide. Here lanes run along the channels instead."""

from typing import Any, NamedTuple

from torch import Tensor

from driveops.core import memory
from driveops.core.plan import Plan
from driveops.cpu import reduce
from driveops.cpu.kernel import Share, helper, inline, kernel
from driveops.cpu.matmul import Matrix, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, fma, lanes, load, store
from driveops.ops.deform_conv.cpu_sampling import Sampler, sample_columns
from driveops.ops.deform_conv.cpu_tiles import write_tile
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import weight_chunks

_BLOCK = 32  # Pixels


class Scaled(NamedTuple):
    grad: Buffer  # (N·Ho·Wo, C)
    filters: Buffer  # (K, C)


def by_tap(weight: Tensor, like: Tensor) -> Tensor:
    """(C, 1, kh, kw) weights as (K, C), in the dtype of `like`."""
    return like.new_empty((weight[0].numel(), len(weight))).copy_(weight.flatten(1).T)


def through_weights(grad_rows: Tensor, weight: Tensor) -> tuple[Any, ...]:
    """The `source` of `input_gradients`."""
    return _scale_by_weights, Scaled(grad_rows, by_tap(weight, grad_rows))  # type: ignore[arg-type]


def weight_gradient(plan: Plan, g: Geometry, sampler: Sampler, grad_rows: Tensor, grad_weight: Tensor) -> None:
    chunks, dtype = weight_chunks(g), grad_rows.dtype
    partial = memory.empty(chunks * g.taps * g.channels, dtype)
    _sum_chunks(plan, g, chunks, sampler, grad_rows, partial, scratch_matrix(_BLOCK, g.channels, dtype))
    totals = reduce.sum_middle_axis(partial, 1, chunks, g.taps * g.channels)
    grad_weight.copy_(totals.view(g.taps, g.channels).T.reshape(grad_weight.shape))


@kernel
def convolve(
    share: Share,
    g: Geometry,
    pixels_per_unit: int,
    sampler: Sampler,
    filters: Buffer,
    bias: Buffer,
    output: Buffer,
    channels_last: int,
    samples: Matrix,
    sums: Matrix,
) -> None:
    stop = share.stop * pixels_per_unit
    for first in range(share.start * pixels_per_unit, stop, share.tile):
        count = min(share.tile, stop - first)
        for row in range(count):
            copy_row(bias, sums.data + row * sums.pitch, g.channels)
        for tap in range(g.taps):
            _sample(g, sampler, first, count, tap, samples)
            factors = filters + tap * g.channels
            for row in range(count):
                _add_product(samples.data + row * samples.pitch, factors, sums.data + row * sums.pitch, g.channels)
        write_tile(g, sums, first, count, 0, g.channels, output, channels_last)


@kernel
def _sum_chunks(
    share: Share, g: Geometry, chunks: int, sampler: Sampler, grad: Buffer, partial: Buffer, samples: Matrix
) -> None:
    """Fills (chunks, K, C)."""
    for unit in range(share.start, share.stop):
        chunk, tap = divmod(unit, g.taps)
        totals, stop = partial + unit * g.channels, g.batch * g.pixels * (chunk + 1) // chunks
        fill_row(totals, 0.0, g.channels)
        for first in range(g.batch * g.pixels * chunk // chunks, stop, _BLOCK):
            count = min(_BLOCK, stop - first)
            _sample(g, sampler, first, count, tap, samples)
            for row in range(count):
                _add_product(samples.data + row * samples.pitch, grad + (first + row) * g.channels, totals, g.channels)


@inline
def _sample(g: Geometry, sampler: Sampler, first: int, count: int, tap: int, samples: Matrix) -> None:
    """One tap of all the channels, as if they were one group."""
    sample_columns(g, sampler, first, count, (0, g.channels), tap * g.channels, (tap + 1) * g.channels, samples)


@inline
def _add_product(a: Buffer, b: Buffer, totals: Buffer, width: int) -> None:
    for i in range(0, width, lanes(totals)):
        store(totals, i, fma(load(a, i, width - i), load(b, i, width - i), load(totals, i, width - i)), width - i)


@helper
def _scale_by_weights(
    g: Geometry, scaled: Scaled, where: tuple[int, int, int], pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    image, offset_group, tap = where
    width = g.channels // g.offset_groups
    factors = scaled.filters + (tap * g.channels + offset_group * width)
    for sample in range(count):
        grad = scaled.grad + ((image * g.pixels + pixels[sample]) * g.channels + offset_group * width)
        for i in range(0, width, lanes(grad)):
            product = load(grad, i, width - i) * load(factors, i, width - i)
            store(sample_grads.data, sample * sample_grads.pitch + i, product)
