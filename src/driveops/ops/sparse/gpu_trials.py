from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from driveops.core.trial import Source, Trial, for_backward
from driveops.ops.sparse import gpu_plan, maps, ordering, planes
from driveops.ops.sparse.convolution import CONVOLUTION, ORDERED_CONVOLUTION
from driveops.ops.sparse.gpu_map_plan import LANES
from driveops.ops.sparse.gpu_map_trials import sparse_max_pool as sparse_max_pool
from driveops.ops.sparse.gpu_map_trials import sparse_max_pool_backward as sparse_max_pool_backward
from driveops.ops.sparse.gpu_map_trials import sparse_neighbours as sparse_neighbours
from driveops.ops.sparse.gpu_map_trials import sparse_output_cells as sparse_output_cells
from driveops.ops.sparse.gpu_map_trials import sparse_tied_maxima as sparse_tied_maxima
from driveops.ops.sparse.gpu_map_trials import sparse_transpose as sparse_transpose

# Of the reference, which keeps all that it gathers for its backward pass. Very large layers get fewer sites.
_MOST_GATHERED = 2**26
_MOST_PRODUCTS = 2**33
_PATTERNS = 12


def _table(source: Source, sites: int, rows: int, taps: int) -> Tensor:
    """As in a scan, many sites have the same few taps. Some have all, some none, and no row is twice in a column."""
    patterns = (
        source.uniform(0, 1, _PATTERNS, taps, dtype=torch.float32) < torch.linspace(0, 1, _PATTERNS)[:, None] ** 2
    )
    present = patterns[source.integers(0, _PATTERNS, sites)]
    places = source.permutation(sites)[:, None] + source.integers(0, max(sites, rows), taps)
    table = places % max(sites, rows)
    return torch.where(present & (table < rows), table, -1).int()


def _layer(source: Source, features: Tensor, weight: Tensor, bias: Tensor | None, *_: Any) -> tuple[Any, ...]:
    taps, channels, outputs = weight.shape
    affordable = min(_MOST_GATHERED // max(1, taps * channels), _MOST_PRODUCTS // max(1, weight.numel()))
    sites = min(source.programs * gpu_plan.SITES - 1, max(gpu_plan.SITES + 1, affordable))
    rows = sites - sites // 8
    return (
        source.normal(rows, channels, dtype=features.dtype),
        source.normal(taps, channels, outputs, dtype=weight.dtype),
        None if bias is None else source.normal(outputs, dtype=bias.dtype),
        _table(source, sites, rows, taps),
    )


def _ordered_layer(source: Source, *like: Any) -> tuple[Any, ...]:
    features, weight, bias, table = _layer(source, *like)
    *_, wants_transposed, wants_transposed_order = [each is not None for each in like]
    transposed = maps.TRANSPOSE.call(table, len(features))
    return (
        features,
        weight,
        bias,
        table,
        ordering.ORDER.call(table),
        transposed if wants_transposed else None,
        ordering.ORDER.call(transposed) if wants_transposed_order else None,
    )


def _fused_layer(source: Source, *like: Any) -> tuple[Any, ...]:
    features, weight, bias, table = _layer(source, *like)
    *_, order, residual, relu = like
    return (
        features,
        weight,
        bias,
        table,
        None if order is None else ordering.ORDER.call(table),
        None if residual is None else source.normal(len(table), weight.shape[2], dtype=residual.dtype),
        relu,
    )


def _table_to_sort(source: Source, table: Tensor) -> tuple[Any, ...]:
    taps = table.shape[1]
    sites = min(source.programs * gpu_plan.SITES_TO_SORT - 1, 1 + _MOST_GATHERED // 8 // max(1, taps))
    return (_table(source, sites, sites, taps),)


def _cells_in_a_grid(source: Source, cells: Tensor, sizes: list[int]) -> tuple[Any, ...]:
    """Some of them repeat."""
    count = source.programs * LANES - 1
    sides = [3] * (len(sizes) - 1) + [1 + count // 3 ** (len(sizes) - 1)]
    return torch.stack([source.integers(0, side, count, dtype=torch.int32) for side in sides], dim=1), sides


def _rows_and_places(source: Source, features: Tensor, table: Tensor) -> tuple[Any, ...]:
    """One binary serves all sizes. Most entries name no row, on either side of the range."""
    channels = 5
    places = 7
    groups = 1 + source.programs * LANES // (channels * places)
    rows = groups * places // 3
    table = source.permutation(groups * places + rows)[: groups * places] - rows  # Some rows have no place.
    return source.normal(rows, channels, dtype=features.dtype), table.view(groups, places).int()


def _weight_shape(features: Tensor, weight: Tensor, *_: Any) -> Hashable:
    return tuple(weight.shape)


def _weight_shape_and_relu(features: Tensor, weight: Tensor, *rest: Any) -> Hashable:
    return tuple(weight.shape), rest[-1]


def _sites(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor, *_: Any) -> int:
    return table.shape[0]


sparse_order = Trial(configuration=lambda table: table.shape[1], make=_table_to_sort)
sparse_conv = Trial(_weight_shape, _layer, gpu_plan.candidates, work=_sites)
sparse_conv_backward = for_backward(sparse_conv, CONVOLUTION.infer, gpu_plan.candidates)
sparse_ordered_conv = sparse_conv._replace(make=_ordered_layer)
sparse_ordered_conv_backward = for_backward(sparse_ordered_conv, ORDERED_CONVOLUTION.infer, gpu_plan.candidates)
sparse_fused_conv = sparse_conv._replace(configuration=_weight_shape_and_relu, make=_fused_layer)
sparse_row_grid = Trial(configuration=lambda cells, sizes: len(sizes), make=_cells_in_a_grid)
sparse_planes = Trial(configuration=lambda *_: (), make=_rows_and_places)
sparse_planes_backward = for_backward(sparse_planes, planes.PLANES.infer)
