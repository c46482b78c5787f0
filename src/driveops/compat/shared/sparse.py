"""The forward pass of spconv 1's layers, which mmcv and mx_driving both copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import driveops
from driveops.ops.sparse import maps
from driveops.ops.sparse.op import CONVOLUTION
from driveops.ops.sparse.window import Window, centred_window, make_window


class Map(NamedTuple):
    """An entry of a tensor's `indice_dict`."""

    window: Window
    subm: bool
    indices: Tensor
    shape: list[int]
    out_indices: Tensor
    out_shape: list[int]
    table: Tensor


def make_map(indices: Tensor, shape: Sequence[int], batch_size: int, window: Window, subm: bool) -> Map:
    shape = [int(size) for size in shape]
    sites = driveops.SparseTensor(
        indices.new_empty((len(indices), 0), dtype=torch.float32), indices, shape, int(batch_size)
    )._sites
    reached, table = sites.submanifold(window) if subm else sites.strided(window)
    return Map(window, subm, sites.cells, shape, reached.cells.clone(), list(reached.sizes[1:]), table)


def window_of(kernel_size: Any, stride: Any, padding: Any, dilation: Any, subm: bool) -> Window:
    return centred_window(kernel_size, dilation) if subm else make_window(kernel_size, stride, padding, dilation)


def convolve(layer: Any, input: Any) -> Any:
    if layer.inverse:
        found = input.indice_dict.get(layer.indice_key)
        if not isinstance(found, Map) or found.window.kernel != tuple(layer.kernel_size):
            raise ValueError(
                f"indice_key must name an earlier layer with kernel {layer.kernel_size}, got {layer.indice_key!r}"
            )
        table, indices, shape = maps.TRANSPOSE.call(found.table, len(found.indices)), found.indices.clone(), found.shape
    else:
        found = _find_map(layer, input)
        table, indices, shape = found.table, input.indices if layer.subm else found.out_indices, found.out_shape
    weight, bias = (
        None if each is None else each.to(input.features.dtype) for each in (layer.weight.flatten(0, 2), layer.bias)
    )
    output = type(input)(CONVOLUTION.call(input.features, weight, bias, table), indices, shape, input.batch_size)
    output.indice_dict, output.grid = input.indice_dict, input.grid
    return output


def _find_map(layer: Any, input: Any) -> Map:
    """A stored map is used only if it fits. So layers with no key can share theirs too."""
    window = window_of(layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.subm)
    key, indices = window if layer.indice_key is None else layer.indice_key, input.indices.int()
    found = input.indice_dict.get(key)
    wanted = (window, layer.subm, list(input.spatial_shape))
    if not (
        isinstance(found, Map)
        and (found.window, found.subm, found.shape) == wanted
        and torch.equal(found.indices, indices)
    ):
        found = input.indice_dict[key] = make_map(indices, input.spatial_shape, input.batch_size, window, layer.subm)
    return found
