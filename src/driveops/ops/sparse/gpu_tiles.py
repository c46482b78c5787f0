"""The form that gathers rows straight into the product, and skips each tap that no site of a tile has.

A tile is SITES consecutive sites of the order. Both kernels first note in the bits of one integer where there is work,
and then loop over the set bits. That loop has neither a branch nor a reduction, so Triton prefetches its loads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, dot_precision, kernel, load_f32, program, split
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.sparse import gpu_plan
from driveops.ops.sparse.gpu_plan import Tiles

_BITS = tl.constexpr(32)  # So many taps, or tiles, are noted at a time.


def convolve(
    choice: Tiles,
    output: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    epilogue: Epilogue,
) -> None:
    taps, channels, outputs = weight.shape
    is_transposed = not weight.is_contiguous() and weight.mT.is_contiguous()  # As for the features' gradient.
    features = _with_wide_rows(features)
    _convolve(
        gpu_plan.convolve(platform_of(output.device), choice, weight, len(table)),
        features,
        weight if is_transposed else weight.contiguous(),
        bias,
        table,
        order,
        epilogue.residual,
        output,
        len(features),
        len(table),
        TAPS=taps,
        IN_WIDTH=channels,
        IN_PITCH=features.shape[1],
        OUT_WIDTH=outputs,
        IS_TRANSPOSED=is_transposed,
        RELU=epilogue.relu,
        PRECISION=dot_precision(output),
    )


def weight_gradient(choice: Tiles, grad: Tensor, features: Tensor, table: Tensor, order: Tensor | None) -> Tensor:
    """(K, C, Cout), in f32."""
    sites, taps = table.shape
    channels = features.shape[1]
    outputs = grad.shape[1]
    plan, chunks = gpu_plan.weight_gradient(platform_of(grad.device), choice, features, grad, taps)
    partial = grad.new_empty((chunks, taps, channels, outputs), dtype=torch.float32)
    features = _with_wide_rows(features)
    grad = _with_wide_rows(grad)
    _sum_weight_chunks(
        plan,
        features,
        grad,
        table,
        order,
        partial,
        chunks,
        len(features),
        sites,
        TAPS=taps,
        IN_WIDTH=channels,
        IN_PITCH=features.shape[1],
        OUT_WIDTH=outputs,
        OUT_PITCH=grad.shape[1],
        PRECISION=dot_precision(grad),
    )
    return partial.sum(dim=0)


def _with_wide_rows(matrix: Tensor) -> Tensor:
    """Contiguous. Rows that could not be loaded 8 bytes at a time are padded with zeros, for loads of 16."""
    width = matrix.shape[1]
    if width * matrix.itemsize % 8 == 0:
        return matrix.contiguous()
    return torch.nn.functional.pad(matrix, (0, -width % (16 // matrix.itemsize)))


@kernel
def _convolve(
    features: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    table: tl.tensor,
    order: tl.tensor,
    residual: tl.tensor,
    output: tl.tensor,
    rows: Size,
    sites: Size,
    TAPS: tl.constexpr,
    IN_WIDTH: tl.constexpr,
    IN_PITCH: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
    RELU: tl.constexpr,
    PRECISION: tl.constexpr,
    SITES: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills some columns of a tile's rows in (M, Cout) `output`, from (N, IN_PITCH) `features` and (M, K) `table`.

    `weight` is (K, C, Cout), or (K, Cout, C) if IS_TRANSPOSED. Taps are added in rising order, whatever the tile.
    """
    STEPS_PER_TAP: tl.constexpr = (IN_WIDTH + CHANNELS - 1) // CHANNELS
    tile, output_block = split(program(INDEX), tl.cdiv(OUT_WIDTH, OUTPUTS))
    site, is_site = _find_sites(order, tile * SITES + tl.arange(0, SITES)[:, None], sites)
    column = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    total = tl.zeros((SITES, OUTPUTS), tl.float32)
    for first_tap in range(0, TAPS, _BITS):
        each_tap = first_tap + tl.arange(0, _BITS)[None, :]
        _, is_pair = _find_rows(table, site * TAPS + each_tap, is_site & (each_tap < TAPS), rows)
        remaining, count = _as_bits(tl.max(is_pair.to(tl.int32), axis=0))
        for step in range(count * STEPS_PER_TAP):  # One flat loop, so that prefetching runs on from tap to tap.
            channel_block = step % STEPS_PER_TAP
            tap = first_tap + _lowest_bit(remaining).to(INDEX)
            remaining = tl.where(channel_block == STEPS_PER_TAP - 1, remaining & (remaining - 1), remaining)
            channel = channel_block * CHANNELS + tl.arange(0, CHANNELS).to(INDEX)
            row, exists = _find_rows(table, site * TAPS + tap, is_site, rows)
            gathered = _load_rows(features, row, exists, channel[None, :], IN_PITCH)
            if IS_TRANSPOSED:
                at = (tap * OUT_WIDTH + column) * IN_WIDTH + channel[:, None]
            else:
                at = (tap * IN_WIDTH + channel[:, None]) * OUT_WIDTH + column
            tap_weight = tl.load(weight + at, mask=(channel[:, None] < IN_WIDTH) & (column < OUT_WIDTH), other=0.0)
            total = tl.dot(gathered, tap_weight, total, input_precision=PRECISION)
    if bias is not None:
        total += load_f32(bias + column, column < OUT_WIDTH)
    element = site * OUT_WIDTH + column
    is_element = is_site & (column < OUT_WIDTH)
    if residual is not None:
        total += load_f32(residual + element, is_element)
    if RELU:
        total = tl.where(total < 0, 0.0, total)  # `tl.maximum` would drop NaN.
    tl.store(output + element, total, mask=is_element)


@kernel
def _sum_weight_chunks(
    features: tl.tensor,
    grad: tl.tensor,
    table: tl.tensor,
    order: tl.tensor,
    partial: tl.tensor,
    chunks: Size,
    rows: Size,
    sites: Size,
    TAPS: tl.constexpr,
    IN_WIDTH: tl.constexpr,
    IN_PITCH: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    OUT_PITCH: tl.constexpr,
    PRECISION: tl.constexpr,
    SITES: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (chunks, K, C, Cout) `partial` with featuresᵀ × grad, over one tap and one chunk of tiles.

    A chunk is every `chunks`-th tile, so all get a like share of the tiles that have the tap.
    """
    rest, output_block = split(program(INDEX), tl.cdiv(OUT_WIDTH, OUTPUTS))
    matrix, channel_block = split(rest, tl.cdiv(IN_WIDTH, CHANNELS))
    chunk, tap = split(matrix, TAPS)
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)
    column = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    in_tile = tl.arange(0, SITES)[:, None]
    total = tl.zeros((CHANNELS, OUTPUTS), tl.float32)
    for group in range(tl.cdiv(tl.cdiv(sites, SITES) - chunk, _BITS * chunks)):
        first_tile = chunk + group * _BITS * chunks
        each_tile = first_tile + tl.arange(0, _BITS)[None, :] * chunks
        each_site, are_sites = _find_sites(order, each_tile * SITES + in_tile, sites)
        _, is_pair = _find_rows(table, each_site * TAPS + tap, are_sites, rows)
        remaining, count = _as_bits(tl.max(is_pair.to(tl.int32), axis=0))
        for _step in range(count):
            tile = first_tile + _lowest_bit(remaining) * chunks
            remaining &= remaining - 1
            site, is_site = _find_sites(order, tile * SITES + in_tile, sites)
            row, exists = _find_rows(table, site * TAPS + tap, is_site, rows)
            gathered = _load_rows(features, row, exists, channel[None, :], IN_PITCH)
            site_grads = _load_rows(grad, site, exists, column, OUT_PITCH)
            total = tl.dot(tl.trans(gathered), site_grads, total, input_precision=PRECISION)
    at = (matrix * IN_WIDTH + channel[:, None]) * OUT_WIDTH + column
    tl.store(partial + at, total, mask=(channel[:, None] < IN_WIDTH) & (column < OUT_WIDTH))


@triton.jit
def _find_sites(order: tl.tensor, place: tl.tensor, sites: tl.tensor) -> tl.tuple:
    """The site at each place of the order, and whether there is one. With no order, sites come as they are."""
    site = place
    if order is not None:
        site = tl.load(order + place, mask=place < sites, other=0).to(place.dtype)
    return site, (place < sites) & (site >= 0) & (site < sites)


@triton.jit
def _find_rows(table: tl.tensor, entry: tl.tensor, wanted: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """The input row that each entry of the table names, and whether there is one."""
    row = tl.load(table + entry, mask=wanted, other=0).to(entry.dtype)  # Only 0 comes free with a prefetch.
    return row, wanted & (row >= 0) & (row < rows)


@triton.jit
def _load_rows(
    matrix: tl.tensor, row: tl.tensor, wanted: tl.tensor, column: tl.tensor, PITCH: tl.constexpr
) -> tl.tensor:
    return tl.load(matrix + row * PITCH + column, mask=wanted & (column < PITCH), other=0.0)


@triton.jit
def _as_bits(flags: tl.tensor) -> tl.tuple:
    """32 ones and zeros as one int32, and how many are ones."""
    return tl.sum(flags << tl.arange(0, _BITS)), tl.sum(flags)


@triton.jit
def _lowest_bit(bits: tl.tensor) -> tl.tensor:
    """Its number, which is the exponent of that bit alone as a float. Triton has no portable instruction for it."""
    alone = (bits & -bits).to(tl.float32).to(tl.int32, bitcast=True)
    return ((alone >> 23) & 0xFF) - 127
