"""Which rows mmcv's sparse layers read."""

import math
from functools import partial
from typing import Any

from torch import Tensor

from driveops.compat.shared import sparse, sparse_indices
from driveops.compat.shared.spconv2 import trained_with_spconv2
from driveops.compat.shared.tensor_notes import made_once
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.sparse.irregular_tables import with_own_rows
from driveops.ops.sparse.window import Triple, Window, centred_window, make_window, output_grid, transposed_grid


def window_of(kernel_size: Any, stride: Any, padding: Any, dilation: Any, subm: bool, axes: int) -> Window:
    """A submanifold window starts ⌊k/2⌋ cells before its own, whatever the dilation."""
    if not subm:
        return make_window(kernel_size, stride, padding, dilation, axes)
    return make_window(kernel_size, 1, centred_window(kernel_size, 1, axes).padding, dilation, axes)


@outside_graphs
def route(layer: Any, input: Any) -> sparse.Route:
    find_route = sparse.inverse_route if layer.inverse else _forward_route
    return sparse.with_ordering(layer, input, find_route(layer, input))


def _forward_route(layer: Any, input: Any) -> sparse.Route:
    axes = len(layer.kernel_size)
    if layer.subm and trained_with_spconv2(layer):
        window = centred_window(layer.kernel_size, layer.dilation, axes)
    else:
        window = window_of(layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.subm, axes)
    # The cells are the map's, but the shape is always the layer's own.
    shape = sparse.grid_sizes(input.spatial_shape, input.batch_size, axes)[1:]
    if layer.transposed and not layer.subm:
        return _transposed_route(layer, input, window, shape)
    found, is_borrowed = sparse.find_map(layer, input, window, sparse.make_map, partial(_can_borrow, layer, input))
    if not layer.subm:
        return sparse.Route(found.table, sparse_indices.handed_out(found.out_indices), list(output_grid(shape, window)))
    table = found.table if has_centre(found) else made_once(found.table, "own rows", lambda: with_own_rows(found.table))
    indices = sparse_indices.handed_out(found.out_indices) if is_borrowed else sparse.passed_on(input.indices, found)
    return sparse.Route(table, indices, list(shape))


def _transposed_route(layer: Any, input: Any, window: Window, shape: Triple) -> sparse.Route:
    """The output's size ignores the dilation."""
    output_padding = checks.integers("output_padding", layer.output_padding, len(shape), minimum=0)
    out_shape = transposed_grid(shape, window._replace(dilation=(1,) * len(shape)), output_padding)

    def make_map(indices: Tensor, *_: Any) -> sparse.Map:
        return sparse.transposed_map_of_cells(
            sparse_indices.shared_copy(indices), shape, input.batch_size, window, out_shape
        )

    if layer.indice_key is None:  # It would be kept under its window, where a regular layer would find it.
        found = make_map(input.indices)
    else:
        found, _ = sparse.find_map(layer, input, window, make_map, partial(_can_borrow, layer, input))
    return sparse.Route(found.table, sparse_indices.handed_out(found.out_indices), list(out_shape))


def _can_borrow(layer: Any, input: Any, found: sparse.Map) -> bool:
    sites, taps = found.table.shape
    rows = len(input.features)
    return taps <= math.prod(layer.kernel_size) and len(found.indices) <= rows and (not layer.subm or sites == rows)


def has_centre(found: sparse.Map) -> bool:
    """Whether one of the taps reads each row itself already. No other then has as many pairs."""
    window = found.window
    return found.subm and all(pad % step == 0 for pad, step in zip(window.padding, window.dilation, strict=True))
