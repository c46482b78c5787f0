"""Blocks are SITES output sites, CHANNELS input channels and OUTPUTS output channels."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.gpu_plan import LEAST_DOT, Launch, block_for, has_matrix_units, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform
from driveops.ops.sparse.gpu_map_plan import each_of, pooling

SITES = 64  # Of the usual tile. A smaller one meets fewer taps, but cannot use an H100's widest products.
SITES_TO_SORT = 64  # Of a program that makes keys.

_CHUNK_BYTES = 64 * 2**20
_GATHERED = 2048  # Elements that one program copies.
_PROGRAMS_PER_CORE = 8  # The weight gradient makes chunks until it has so many,
_LEAST_SITES_PER_CHUNK = 256  # or the chunks become this small.


class Tiles(NamedTuple):
    """A candidate that gathers rows straight into its own product, for so many sites at a time."""

    sites: int


class Columns(NamedTuple):
    """A candidate that gathers at most so many bytes at a time, and leaves the product to cuBLAS."""

    chunk_bytes: int


Choice = Tiles | Columns


def candidates(platform: Platform, features: Tensor, weight: Tensor, *rest: object) -> list[Choice]:
    """Columns take all taps and pass through memory, so they come first only where cuBLAS multiplies far faster.

    Before compute capability 8.0, Triton does without the matrix units that cuBLAS has for f16. In plain f32 neither
    has any, and cuBLAS is ahead by less.
    """
    _, channels, outputs = weight.shape
    tiles = Tiles(SITES)
    columns = Columns(_CHUNK_BYTES)
    narrowest = min(channels, outputs)
    if not has_matrix_units(platform, weight):
        is_wide = narrowest >= (32 if weight.dtype is torch.float16 else 128)
        return [columns, tiles] if is_wide else [tiles, columns]
    if narrowest >= 64 and weight.itemsize == 2:  # A longer tile meets more taps, but loads the weights half as often.
        return [tiles, Tiles(2 * SITES), columns]
    return [tiles, columns]


def sparse_conv(
    platform: Platform, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor, *_: object
) -> Launch:
    """That of the usual tile."""
    return convolve(platform, Tiles(SITES), weight, table.shape[0])


sparse_ordered_conv = sparse_conv
sparse_fused_conv = sparse_conv


def sparse_max_pool(platform: Platform, features: Tensor, table: Tensor) -> Launch:
    return pooling(table.shape[0], features.shape[1])


def sparse_planes(platform: Platform, features: Tensor, table: Tensor) -> Launch:
    return each_of(table.numel() * features.shape[1])


def sparse_order(platform: Platform, table: Tensor) -> Launch:
    return launch(ceil_div(table.shape[0], SITES_TO_SORT), SITES=SITES_TO_SORT)


def convolve(platform: Platform, choice: Tiles, weight: Tensor, sites: int) -> Launch:
    _, channels, outputs = weight.shape
    has_units = has_matrix_units(platform, weight)
    bytes_per_step = 128 if platform.fast_memory > 2**17 else 64  # Of each gathered row.
    channel_block = block_for(channels, bytes_per_step // weight.itemsize if has_units else 16, smallest=LEAST_DOT)
    output_block = block_for(outputs, largest=128 if has_units else 64, smallest=LEAST_DOT)
    return launch(
        ceil_div(sites, choice.sites) * ceil_div(outputs, output_block),
        warps=_warps(platform, has_units, choice.sites, output_block),
        stages=_stages(platform, chained_loads=2),  # The table, and then the rows.
        all_registers=True,
        SITES=choice.sites,
        CHANNELS=channel_block,
        OUTPUTS=output_block,
    )


def weight_gradient(platform: Platform, choice: Tiles, features: Tensor, grad: Tensor, taps: int) -> tuple[Launch, int]:
    """The plan, and how many chunks of sites it sums separately so as to occupy the GPU.

    Sites are the axis that is summed over here, so a longer tile is spent on larger blocks of the weight.
    """
    channels = features.shape[1]
    sites, outputs = grad.shape
    has_units = has_matrix_units(platform, grad)
    # From 64 up, an H100's TF32 product would need the rows transposed, and load them an element at a time.
    channel_block = block_for(channels, 32 if has_units and grad.itemsize == 4 else choice.sites, smallest=LEAST_DOT)
    output_block = block_for(outputs, largest=choice.sites, smallest=LEAST_DOT)
    programs_per_chunk = taps * ceil_div(channels, channel_block) * ceil_div(outputs, output_block)
    wanted_chunks = ceil_div(_PROGRAMS_PER_CORE * platform.matrix_cores, max(1, programs_per_chunk))
    chunks = max(1, min(wanted_chunks, sites // _LEAST_SITES_PER_CHUNK))
    bytes_per_step = 128 if platform.capability // 10 in (9, 10) else 64  # Other GPUs' operands take up registers.
    plan = launch(
        chunks * programs_per_chunk,
        warps=_warps(platform, has_units, channel_block, output_block),
        stages=_stages(platform, chained_loads=3),  # The order, the table, and then the rows.
        all_registers=True,
        SITES=bytes_per_step // grad.itemsize if has_units else 16,
        CHANNELS=channel_block,
        OUTPUTS=output_block,
    )
    return plan, chunks


def sites_per_chunk(choice: Columns, bytes_per_site: int) -> int:
    """A multiple of 8, so that every chunk of a table or an output is aligned as the first is."""
    return 8 * max(1, choice.chunk_bytes // max(1, 8 * bytes_per_site))


def gather(entries: int, channels: int) -> Launch:
    channel_block = block_for(channels, largest=128, smallest=4)
    entry_block = _GATHERED // channel_block
    programs = ceil_div(entries, entry_block) * ceil_div(channels, channel_block)
    return launch(programs, ENTRIES=entry_block, CHANNELS=channel_block)


def _stages(platform: Platform, chained_loads: int) -> int:
    """Triton shares the stages out among loads that hang on one another, and prefetches none unless each gets one.

    Two hide a gather's latency, on the GPUs that copy into shared memory in the background. With only one, products
    are also reported to race on compute capability 10.
    """
    steps_ahead = 2 if platform.capability >= 80 else 1
    return 1 + steps_ahead * chained_loads


def _warps(platform: Platform, has_units: bool, height: int, width: int) -> int:
    """For a block of sums of that size.

    On compute capability 10, products 32 wide are reported to race in a loop of unknown length with 4 or 8 warps, and
    not with 2 (Triton's issues 9871 and 10590).
    """
    if has_units and platform.capability // 10 == 10 and min(height, width) <= 32:
        return 2
    sums_per_warp = 2048 if has_units else 512
    return 8 if height * width > 4 * sums_per_warp else 4
