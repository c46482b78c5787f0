"""Which rows spconv's layers read, and the records that they keep under their `indice_key`.

A map is found by its key alone, as in spconv. Layers whose key finds none still share the maps of equal cells.
"""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from driveops.compat.shared import sparse_indices
from driveops.compat.spconv.sizes import get_deconv_output_size
from driveops.compat.spconv.tensor import SparseConvTensor, checked_sizes
from driveops.core.torch_private import nothing_intercepts
from driveops.ops.sparse import kept
from driveops.ops.sparse.bad_cells import RepeatedCells
from driveops.ops.sparse.repeats import Repeats, find_repeats
from driveops.ops.sparse.sites import Sites, inverse_table
from driveops.ops.sparse.window import Window, centred_window, check_output_grid, make_window


class Cells(NamedTuple):
    """What has been made for one tensor of indices.

    Attributes:
        indices: A copy of them, which no caller holds.
        sites: Those of the distinct cells.
        repeats: None unless a layer has found a cell twice.
        tables_with_repeats: The submanifold tables in that case.
    """

    indices: Tensor
    sites: Sites
    repeats: Repeats | None = None
    tables_with_repeats: Mapping[Window, Tensor] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """An entry of `indice_dict`. The fields up to `algo` are spconv's, and their tensors are the caller's."""

    indices: Tensor
    out_indices: Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_subm: bool
    algo: Any
    cells: Cells  # The input's.
    out_cells: Cells
    table: Tensor  # (M, K) int32: the input row under each tap, or −1.


def own_map(layer: Any, input: SparseConvTensor) -> Record:
    """That of a submanifold layer."""
    if any(taps % 2 == 0 for taps in layer.kernel_size):
        raise ValueError(f"kernel_size must be odd in a submanifold layer, got {layer.kernel_size}")
    stored = input.find_indice_pair(layer.indice_key)
    if stored is not None:
        return _reused(layer, input, stored)
    window = centred_window(layer.kernel_size, layer.dilation, layer.ndim)
    cells, sites, table = _find_map(input, lambda sites: sites.submanifold(window))
    cells = cells._replace(sites=sites)
    if cells.repeats is not None:
        tables = dict(cells.tables_with_repeats or {})
        if window not in tables:
            tables[window] = kept.make(cells.repeats.without_centre, table)
        cells = cells._replace(tables_with_repeats=tables)
        table = tables[window]
    return _record(layer, input, cells, cells, table)


def strided_map(layer: Any, input: SparseConvTensor, is_transposed: bool = False) -> Record:
    """That of a regular, transposed or pooling layer. If cells repeat, its table reads the distinct ones."""
    if input.find_indice_pair(layer.indice_key) is not None:
        raise ValueError(
            f"indice_key must be new in a layer that is neither submanifold nor inverse, got {layer.indice_key!r} again"
        )
    window = make_window(layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ndim)
    if is_transposed:
        grid_size = tuple(get_deconv_output_size(input.spatial_shape, *window, layer.output_padding))
        check_output_grid(tuple(input.spatial_shape), grid_size)
        cells, reached, table = _find_map(input, lambda sites: sites.transposed(window, grid_size))
    else:
        cells, reached, table = _find_map(input, lambda sites: sites.strided(window))
    without_origin = Sites(reached.cells, reached.sizes)  # That would keep alive the maps of all earlier layers.
    return _record(layer, input, cells, Cells(reached.cells, without_origin), table)


def inverse_map(layer: Any, input: SparseConvTensor) -> tuple[Record, Tensor]:
    """The record of the layer that is undone, and the table that leads back to that layer's distinct cells."""
    key = layer.indice_key
    stored = input.find_indice_pair(key)
    if not isinstance(stored, Record) or stored.is_subm:
        raise ValueError(f"indice_key must name an earlier layer that is not submanifold, got {key!r}")
    _check_fit(
        key,
        kernel_size=(layer.kernel_size, stored.ksize),
        spatial_shape=(list(input.spatial_shape), stored.out_spatial_shape),
        rows=(len(input.indices), len(stored.table)),
    )
    return stored, inverse_table(stored.table, len(stored.cells.sites.cells))


def forward_output(layer: Any, input: SparseConvTensor, record: Record, features: Tensor) -> SparseConvTensor:
    output = _output(input, features, record.out_indices, record.out_spatial_shape, record.out_cells)
    if layer.indice_key is not None:
        output.indice_dict[layer.indice_key] = record
    return output


def inverse_output(input: SparseConvTensor, record: Record, features: Tensor) -> SparseConvTensor:
    return _output(input, features, record.indices, record.spatial_shape, record.cells)


def _output(
    input: SparseConvTensor, features: Tensor, indices: Tensor, shape: list[int], cells: Cells
) -> SparseConvTensor:
    output = input.replace_feature(features)
    output.indices = indices
    output.spatial_shape = list(shape)
    output.indice_dict = dict(input.indice_dict)  # So one branch of a model does not see the keys of another.
    output._known_cells = cells
    return output


def _find_map(input: SparseConvTensor, find: Callable[[Sites], tuple[Sites, Tensor]]) -> tuple[Cells, Sites, Tensor]:
    """The input's cells, and what `find` gives for their sites."""
    sizes = checked_sizes(input)
    cells = input._known_cells
    if cells is None or cells.sites.sizes != sizes or not _are_current(input, cells):
        indices = sparse_indices.shared_copy(input.indices)
        cells = Cells(indices, Sites(indices, sizes))
    try:
        found = find(cells.sites)
    except RepeatedCells:
        distinct, repeats = kept.make(find_repeats, cells.indices, sizes)
        cells = Cells(cells.indices, Sites(distinct, sizes), repeats)
        found = find(cells.sites)
    if nothing_intercepts((cells.indices,)):  # What a mode or a transform makes belongs to that.
        input._known_cells = cells
    return cells, *found


def _are_current(input: SparseConvTensor, cells: Cells) -> bool:
    return input.indices.device == cells.indices.device and sparse_indices.are_the_same(input.indices, cells.indices)


def _record(layer: Any, input: SparseConvTensor, cells: Cells, out_cells: Cells, table: Tensor) -> Record:
    """spconv hands on the very tensors that it was given, and so an edit of one shows in all that share it."""
    is_kept = layer.subm or layer.indice_key is not None
    indices = sparse_indices.recognisable(input.indices, cells.indices) if is_kept else input.indices
    return Record(
        indices=indices,
        out_indices=indices if layer.subm else sparse_indices.handed_out(out_cells.indices),
        spatial_shape=list(cells.sites.sizes[1:]),
        out_spatial_shape=list(out_cells.sites.sizes[1:]),
        ksize=list(layer.kernel_size),
        stride=list(layer.stride),
        padding=list(layer.padding),
        dilation=list(layer.dilation),
        is_subm=layer.subm,
        algo=layer.algo,
        cells=cells,
        out_cells=out_cells,
        table=table,
    )


def _reused(layer: Any, input: SparseConvTensor, stored: Any) -> Record:
    key = layer.indice_key
    if not isinstance(stored, Record) or not stored.is_subm:
        raise ValueError(f"indice_key must be new or that of a submanifold layer, got {key!r}, which is another's")
    _check_fit(
        key,
        kernel_size=(layer.kernel_size, stored.ksize),
        dilation=(layer.dilation, stored.dilation),
        spatial_shape=(list(input.spatial_shape), stored.spatial_shape),
        rows=(len(input.indices), len(stored.cells.indices)),
    )
    if not _are_current(input, stored.cells):
        warnings.warn(
            f"a submanifold layer reuses, under indice_key {key!r}, a map that was made for other cells. spconv does "
            "the same; in a new model, give the layer another key.",
            stacklevel=2,
        )
    return stored


def _check_fit(key: Any, **pairs: tuple[Any, Any]) -> None:
    for name, (given, expected) in pairs.items():
        if given != expected:
            raise ValueError(f"{name} must be {expected}, to fit the map under indice_key {key!r}; got {given}")
