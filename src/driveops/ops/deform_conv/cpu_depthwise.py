"""Depthwise convolution, whose matrix products would be one channel wide. Here lanes run along the channels instead."""

from typing import NamedTuple

from torch import Tensor

from driveops.core import memory
from driveops.core.plan import Plan
from driveops.cpu import reduce
from driveops.cpu.kernel import Share, helper, inline, kernel
from driveops.cpu.matmul import Matrix, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, fma, lanes, load, store
from driveops.ops.deform_conv.cpu_sample_gradients import ImageTap, SampleGradients
from driveops.ops.deform_conv.cpu_sampling import Sampler, sample_columns
from driveops.ops.deform_conv.cpu_tiles import Epilogue, write_tile
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import weight_chunks

_BLOCK = 32  # Pixels that the weight gradient samples at a time.


class Factors(NamedTuple):
    """A sample's gradient is the incoming gradient times its tap's weights, channel by channel."""

    grad: Buffer  # (N·Ho·Wo, C)
    filters: Buffer  # (K, C)


def by_tap(weight: Tensor, like: Tensor) -> Tensor:
    """(C, 1, kh, kw) weights as (K, C), in the dtype of `like`."""
    return like.new_empty((weight[0].numel(), len(weight))).copy_(weight.flatten(1).T)


def sample_gradients(grad_rows: Tensor, weight: Tensor) -> SampleGradients:
    return SampleGradients(_scale_by_weights, Factors(grad_rows, by_tap(weight, like=grad_rows)))  # type: ignore[arg-type]


def weight_gradient(plan: Plan, sizes: Geometry, sampler: Sampler, grad_rows: Tensor, grad_weight: Tensor) -> None:
    chunks = weight_chunks(sizes)
    partial = memory.empty(chunks * sizes.taps * sizes.channels, grad_rows.dtype)
    samples = scratch_matrix(_BLOCK, sizes.channels, grad_rows.dtype)
    _sum_chunks(plan, sizes, chunks, sampler, grad_rows, partial, samples)
    totals = reduce.sum_middle_axis(partial, 1, chunks, sizes.taps * sizes.channels)
    grad_weight.copy_(totals.view(sizes.taps, sizes.channels).T.reshape(grad_weight.shape))


@kernel
def convolve(
    share: Share,
    sizes: Geometry,
    pixels_per_unit: int,
    sampler: Sampler,
    filters: Buffer,
    bias: Buffer,
    epilogue: Epilogue,
    samples: Matrix,
    sums: Matrix,
) -> None:
    """Starts a (tile, C) block of sums at the bias, and adds each tap's samples times its row of `filters`, (K, C)."""
    stop = share.stop * pixels_per_unit
    for first in range(share.start * pixels_per_unit, stop, share.tile):
        count = min(share.tile, stop - first)
        for row in range(count):
            copy_row(bias, sums.data + row * sums.pitch, sizes.channels)
        for tap in range(sizes.taps):
            _sample(sizes, sampler, first, count, tap, samples)
            weights = filters + tap * sizes.channels
            for row in range(count):
                _add_product(samples.data + row * samples.pitch, weights, sums.data + row * sums.pitch, sizes.channels)
        write_tile(sizes, sums, first, count, 0, sizes.channels, epilogue, samples)


@kernel
def _sum_chunks(
    share: Share, sizes: Geometry, chunks: int, sampler: Sampler, grad: Buffer, partial: Buffer, samples: Matrix
) -> None:
    """Fills `partial`, (chunks, K, C), with each chunk's sum of samples times the incoming gradient, (N·Ho·Wo, C)."""
    pixels = sizes.batch * sizes.pixels
    for unit in range(share.start, share.stop):
        chunk, tap = divmod(unit, sizes.taps)
        chunk_start = pixels * chunk // chunks
        chunk_stop = pixels * (chunk + 1) // chunks
        totals = partial + unit * sizes.channels
        fill_row(totals, 0.0, sizes.channels)
        for first in range(chunk_start, chunk_stop, _BLOCK):
            count = min(_BLOCK, chunk_stop - first)
            _sample(sizes, sampler, first, count, tap, samples)
            for row in range(count):
                grad_row = grad + (first + row) * sizes.channels
                _add_product(samples.data + row * samples.pitch, grad_row, totals, sizes.channels)


@inline
def _sample(sizes: Geometry, sampler: Sampler, first: int, count: int, tap: int, samples: Matrix) -> None:
    """One tap of all the channels, as if they were one group."""
    span = (0, sizes.channels)
    sample_columns(sizes, sampler, first, count, span, tap * sizes.channels, (tap + 1) * sizes.channels, samples)


@inline
def _add_product(left: Buffer, right: Buffer, totals: Buffer, width: int) -> None:
    for channel in range(0, width, lanes(totals)):
        count = width - channel
        total = fma(load(left, channel, count), load(right, channel, count), load(totals, channel, count))
        store(totals, channel, total, count)


@helper
def _scale_by_weights(
    sizes: Geometry, factors: Factors, image_tap: ImageTap, pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    image, offset_group, tap = image_tap
    width = sizes.channels // sizes.offset_groups
    weights = factors.filters + (tap * sizes.channels + offset_group * width)
    for sample in range(count):
        grad = factors.grad + ((image * sizes.pixels + pixels[sample]) * sizes.channels + offset_group * width)
        for channel in range(0, width, lanes(grad)):
            product = load(grad, channel, width - channel) * load(weights, channel, width - channel)
            store(sample_grads.data, sample * sample_grads.pitch + channel, product)
