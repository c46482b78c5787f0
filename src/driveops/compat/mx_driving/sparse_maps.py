"""Which rows mx_driving's sparse layers read. Its kernels are never told the dilation."""

import math
from typing import Any

from torch import Tensor

from driveops.compat.shared import sparse, sparse_indices
from driveops.compat.shared.spconv2 import trained_with_spconv2
from driveops.compat.shared.tensor_notes import made_once
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.sparse import irregular_tables
from driveops.ops.sparse.window import Window, centred_window, make_window, output_grid


@outside_graphs
def route(layer: Any, input: Any) -> sparse.Route:
    forward_route = _submanifold_route if layer.subm else _strided_route
    find_route = sparse.inverse_route if layer.inverse else forward_route
    return sparse.with_ordering(layer, input, find_route(layer, input))


def _strided_route(layer: Any, input: Any) -> sparse.Route:
    """It writes its key and never reads it. A dilation only shrinks the output's grid."""
    dilated = make_window(layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    window = dilated if trained_with_spconv2(layer) else dilated._replace(dilation=(1, 1, 1))
    found = sparse.make_map(input.indices, input.spatial_shape, input.batch_size, window, subm=False)
    shape = list(output_grid(tuple(found.shape), dilated))
    if shape != found.out_shape:
        _, x, y, z = found.out_indices.unbind(1)
        inside = ((x < shape[0]) & (y < shape[1]) & (z < shape[2])).nonzero().squeeze(1)
        found = found._replace(out_indices=found.out_indices[inside], out_shape=shape, table=found.table[inside])
    if layer.indice_key is not None:
        sparse.keep(input, layer.indice_key, found)
    return sparse.Route(found.table, sparse_indices.handed_out(found.out_indices), list(shape))


def _submanifold_route(layer: Any, input: Any) -> sparse.Route:
    kernel = tuple(layer.kernel_size)
    taps = math.prod(kernel)
    if trained_with_spconv2(layer):
        window = centred_window(kernel, layer.dilation)
        found, _ = sparse.find_map(layer, input, window, sparse.make_map, lambda _: False)
        return sparse.Route(found.table, sparse.passed_on(input.indices, found), list(found.shape))

    def can_borrow(found: sparse.Map) -> bool:
        return found.subm and len(found.table) == len(input.features) and found.table.shape[1] >= taps

    # Along every axis, the window starts as far before its own cell as it should along the first.
    window = make_window(kernel, 1, kernel[0] // 2, 1)
    found, is_borrowed = sparse.find_map(layer, input, window, _make_submanifold_map, can_borrow)
    is_symmetric = not is_borrowed and taps % 2 == 1 and window == centred_window(kernel, 1)
    shape = sparse.grid_sizes(input.spatial_shape, input.batch_size)[1:]
    table = found.table
    if not is_symmetric:  # mx_driving looks up only the taps after the middle one.
        table = made_once(table, ("mirrored", taps), lambda: irregular_tables.mirrored(found.table[:, :taps]))
    return sparse.Route(table, input.indices if is_borrowed else sparse.passed_on(input.indices, found), list(shape))


def _make_submanifold_map(indices: Tensor, shape: Any, batch_size: Any, window: Window, subm: bool) -> sparse.Map:
    """mx_driving lays the cells out in a flat, padded grid, where one that is pushed off a row starts the next."""
    found = sparse.make_map(indices, shape, batch_size, window, subm)
    if window.padding == centred_window(window.kernel, 1).padding:
        return found
    return found._replace(table=irregular_tables.pushed(found.indices, sparse.grid_sizes(shape, batch_size), window))
