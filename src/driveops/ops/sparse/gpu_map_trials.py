"""Trials of the kernels that make neighbour tables, and that pool through them.

One binary serves every window, so the trials take a lopsided one of their own.
"""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from driveops.core.plan import ceil_div
from driveops.core.trial import Source, Trial, for_backward
from driveops.ops._shared.cells import from_keys
from driveops.ops.sparse import reference
from driveops.ops.sparse.gpu_map_plan import LANES, key_dtype, pooling, tap_dtype
from driveops.ops.sparse.pooling import POOLING
from driveops.ops.sparse.window import Triple, Window, as_window, output_grid

_WINDOW = Window(kernel=(3, 2, 3), stride=(2, 1, 3), padding=(1, 0, 2), dilation=(1, 3, 2))
_CROSS_SECTION = (13, 11)  # The grids' sides along y and z.
_LONG_SIDE = 2**30  # Along x, it makes the keys of a grid and of its output need 64 bits.
_FEW_TAPS = 5
_MANY_TAPS = 130  # More than a byte numbers.
_MOST_CHANNELS = 1024


def _scan(source: Source, keys: torch.dtype) -> tuple[Tensor, Triple]:
    """Shuffled cells, and the sizes of a grid that has such keys. They fill a quarter of its far end."""
    count = source.programs * LANES - 1
    batch_size = 2
    length = ceil_div(4 * count, batch_size * math.prod(_CROSS_SECTION))
    filled = (batch_size, length, *_CROSS_SECTION)
    cells = from_keys(source.permutation(math.prod(filled))[:count], filled)
    side = length if keys is torch.int32 else _LONG_SIDE
    cells[:, 1] += side - length
    return cells, (batch_size, side, *_CROSS_SECTION)


def _input_keys(cells: Tensor, out_cells: Tensor, sizes: list[int], *_: Any) -> torch.dtype:
    return key_dtype(sizes)


def _output_keys(cells: Tensor, sizes: list[int], *geometry: list[int]) -> torch.dtype:
    return key_dtype((sizes[0], *output_grid(tuple(sizes[1:]), as_window(*geometry))))


def _make_neighbours(source: Source, *like: Any) -> tuple[Any, ...]:
    """The output's cells are those of some inputs, so that some of their windows overhang the grid."""
    cells, sizes = _scan(source, _input_keys(*like))
    out_cells = cells[: len(cells) // 4] // torch.tensor((1, *_WINDOW.stride), dtype=torch.int32)
    return cells, out_cells, sizes, *_WINDOW


def _make_output_cells(source: Source, *like: Any) -> tuple[Any, ...]:
    return *_scan(source, _output_keys(*like)), *_WINDOW


def _table(source: Source, sites: int, taps: int) -> Tensor:
    """For as many rows as sites. Two thirds of its entries name no row, on either side of the range."""
    columns = [source.permutation(3 * sites)[:sites] - sites for _ in range(taps)]
    return torch.stack(columns, dim=1).int()


def _make_transpose(source: Source, *_: Any) -> tuple[Any, ...]:
    sites = source.programs * LANES // _FEW_TAPS - 1
    return _table(source, sites, _FEW_TAPS), sites


def _pooling_blocks(features: Tensor, *_: Any) -> Hashable:
    return tuple(pooling(0, features.shape[1]).blocks.values())


def _pooling_configuration(features: Tensor, table: Tensor) -> Hashable:
    return _pooling_blocks(features), tap_dtype(table.shape[1])


def _pooled(source: Source, like: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Features and a table. Comparing is exact, so the features are a few integers that often tie, and some NaN."""
    channels = like.shape[1]
    if channels > _MOST_CHANNELS:
        channels = _MOST_CHANNELS + channels % _MOST_CHANNELS  # As well aligned.
    plan = pooling(1, channels)
    sites = ceil_div(source.programs, max(1, plan.programs)) * plan.blocks["ROWS"] - 1
    features = source.integers(-20, 9, sites, channels, dtype=like.dtype)
    return features.masked_fill(features == -20, torch.nan), _table(source, sites, taps)


def _make_pooling(source: Source, features: Tensor, table: Tensor) -> tuple[Any, ...]:
    is_narrow = tap_dtype(table.shape[1]) is tap_dtype(_FEW_TAPS)
    return _pooled(source, features, _FEW_TAPS if is_narrow else _MANY_TAPS)


def _make_tied_maxima(source: Source, like: Tensor, output: Tensor, grad: Tensor, table: Tensor) -> tuple[Any, ...]:
    features, table = _pooled(source, like, _FEW_TAPS)
    output = reference.sparse_max_pool(features, table).to(output.dtype)
    return features, output, source.integers(-9, 9, *output.shape, dtype=grad.dtype), table


sparse_neighbours = Trial(configuration=_input_keys, make=_make_neighbours)
sparse_output_cells = Trial(configuration=_output_keys, make=_make_output_cells)
sparse_transpose = Trial(configuration=lambda *_: (), make=_make_transpose)
sparse_max_pool = Trial(configuration=_pooling_configuration, make=_make_pooling)
sparse_max_pool_backward = for_backward(sparse_max_pool, POOLING.infer)
sparse_tied_maxima = Trial(configuration=_pooling_blocks, make=_make_tied_maxima)
