"""Sparse convolution, with rows gathered straight into the product. Nothing is scattered, so there are no atomics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import layout
from driveops.gpu.kernel import dot_precision, kernel, load_f32, program, split
from driveops.ops.sparse import gpu_plan
from driveops.ops.sparse.reference import sparse_transpose as transposed


def sparse_conv(output: Tensor, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> None:
    plan = gpu_plan.sparse_conv(platform_of(output.device), features, weight, bias, table)
    features = features.contiguous()
    weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    table = table.contiguous()
    rows = len(features)
    sites = len(table)
    taps, channels, outputs = weight.shape
    precision = dot_precision(output)
    _convolve(plan, features, weight, bias, table, output, rows, sites, taps, channels, outputs, PRECISION=precision)


def sparse_conv_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    needed: list[bool],
) -> None:
    grad_features, grad_weight, grad_bias = unpack(gradients, needed)
    grad = grad.contiguous()
    if grad_bias is not None:
        grad_bias.copy_(grad.sum(dim=0, dtype=torch.float32))
    if grad_weight is not None:
        grad_weight.copy_(_weight_gradient(grad, features.contiguous(), weight, table.contiguous()))
    with layout.filling(grad_features) as rows:
        if rows is not None:  # The same convolution, from the output sites to the input rows.
            sparse_conv(rows, grad, weight.transpose(1, 2), bias=None, table=transposed(table, len(features)))


def _weight_gradient(grad: Tensor, features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """(K, C, Cout), in f32."""
    plan, chunks = gpu_plan.weight_gradient(platform_of(grad.device), weight, table)
    rows = len(features)
    sites = len(table)
    taps, channels, outputs = weight.shape
    partial = grad.new_empty((chunks, taps, channels, outputs), dtype=torch.float32)
    precision = dot_precision(grad)
    _sum_weight_chunks(
        plan, features, grad, table, partial, chunks, rows, sites, taps, channels, outputs, PRECISION=precision
    )
    return partial.sum(dim=0)


@kernel
def _convolve(
    features: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    table: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    sites: tl.tensor,
    taps: tl.tensor,
    channels: tl.tensor,
    outputs: tl.tensor,
    PRECISION: tl.constexpr,
    SITES: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (M, Cout) `output`: for each tap, gathers rows of (N, C) `features` and multiplies them.

    `table` is (M, K) and `weight` is (K, C, Cout).
    """
    site_block, output_block = split(program(INDEX), tl.cdiv(outputs, OUTPUTS))
    site = site_block * SITES + tl.arange(0, SITES)[:, None]
    column = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    total = tl.zeros((SITES, OUTPUTS), tl.float32)
    for tap in range(taps):
        row, exists = _neighbours(table, site, tap, rows, sites, taps)
        if tl.max(exists.to(tl.int32)) > 0:  # A tap with no row under it in the whole block is skipped.
            for first in range(0, channels, CHANNELS):
                channel = first + tl.arange(0, CHANNELS).to(INDEX)
                gathered = _load_rows(features, row, exists, channel[None, :], channels)
                weight_row = tl.cast(tap, INDEX) * channels + channel[:, None]
                tap_weight = _load_rows(weight, weight_row, channel[:, None] < channels, column, outputs)
                total = tl.dot(gathered, tap_weight, total, input_precision=PRECISION)
    if bias is not None:
        total += load_f32(bias + column, column < outputs)
    tl.store(output + site * outputs + column, total, mask=(site < sites) & (column < outputs))


@kernel
def _sum_weight_chunks(
    features: tl.tensor,
    grad: tl.tensor,
    table: tl.tensor,
    partial: tl.tensor,
    chunks: tl.tensor,
    rows: tl.tensor,
    sites: tl.tensor,
    taps: tl.tensor,
    channels: tl.tensor,
    outputs: tl.tensor,
    PRECISION: tl.constexpr,
    SITES: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (chunks, K, C, Cout) `partial` with featuresᵀ × grad, over one tap and one chunk of sites.

    A chunk is every `chunks`-th block of sites.
    """
    rest, output_block = split(program(INDEX), tl.cdiv(outputs, OUTPUTS))
    matrix, channel_block = split(rest, tl.cdiv(channels, CHANNELS))
    chunk, tap = split(matrix, taps)
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)
    column = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    total = tl.zeros((CHANNELS, OUTPUTS), tl.float32)
    for step in range(tl.cdiv(tl.cdiv(sites, SITES) - chunk, chunks)):
        site = (chunk + step * chunks) * SITES + tl.arange(0, SITES)[:, None]
        row, exists = _neighbours(table, site, tap, rows, sites, taps)
        gathered = tl.trans(_load_rows(features, row, exists, channel[None, :], channels))
        site_grads = _load_rows(grad, site, exists, column, outputs)
        total = tl.dot(gathered, site_grads, total, input_precision=PRECISION)
    at = (matrix * channels + channel[:, None]) * outputs + column
    tl.store(partial + at, total, mask=(channel[:, None] < channels) & (column < outputs))


@triton.jit
def _neighbours(
    table: tl.tensor, site: tl.tensor, tap: tl.tensor, rows: tl.tensor, sites: tl.tensor, taps: tl.tensor
) -> tl.tuple:
    """The input row under one tap of each site, and whether there is one."""
    row = tl.load(table + site * taps + tap, mask=site < sites, other=-1).to(site.dtype)
    return row, (row >= 0) & (row < rows)


@triton.jit
def _load_rows(matrix: tl.tensor, row: tl.tensor, wanted: tl.tensor, column: tl.tensor, width: tl.tensor) -> tl.tensor:
    return tl.load(matrix + row * width + column, mask=wanted & (column < width), other=0.0)
