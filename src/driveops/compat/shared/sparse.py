"""What mmcv's and mx_driving's sparse layers have in common: the maps that travel in a tensor's `indice_dict`.

`Sites` makes every map. What is here only gives one a name, and finds it again by the libraries' rules.
"""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops.sparse import maps
from driveops.ops.sparse.op import CONVOLUTION
from driveops.ops.sparse.sites import Sites, narrowed
from driveops.ops.sparse.window import Window

_WARNED = "driveops warned of a shared key"  # An entry of `indice_dict`, which reaches the layers that follow.
_WARNED_LAYERS: weakref.WeakSet[Any] = weakref.WeakSet()


class Map(NamedTuple):
    """An entry of a tensor's `indice_dict`. Pickles name this class and count on its fields.

    Nobody else holds its tensors, so a layer hands out copies.
    """

    window: Window
    subm: bool
    indices: Tensor  # (N, 4) int32
    shape: list[int]
    out_indices: Tensor  # (M, 4) int32
    out_shape: list[int]
    table: Tensor  # (M, K) int32: the input row under each tap, or −1


class Route(NamedTuple):
    """What one layer reads, and where its result lies."""

    table: Tensor
    indices: Tensor
    shape: list[int]


MakeMap = Callable[[Tensor, Any, Any, Window, bool], Map]


def grid_sizes(shape: Any, batch_size: Any) -> tuple[int, ...]:
    """(batch, X, Y, Z), from Python's, NumPy's or torch's numbers."""
    sides = checks.integers("spatial_shape", [int(size) for size in shape], 3, minimum=1)
    return (checks.integer("batch_size", int(batch_size), minimum=0), *sides)


def make_map(indices: Tensor, shape: Any, batch_size: Any, window: Window, subm: bool) -> Map:
    sites = Sites(narrowed(indices), grid_sizes(shape, batch_size))
    reached, table = sites.submanifold(window) if subm else sites.strided(window)
    return Map(window, subm, sites.cells, list(sites.sizes[1:]), reached.cells, list(reached.sizes[1:]), table)


def keep(input: Any, key: Any, found: Map) -> Map:
    """Stores a map as plain tensors, which outlive the inference mode or the transform that made them."""
    found = input.indice_dict[key] = Map(*[_plain(each) if isinstance(each, Tensor) else each for each in found])  # type: ignore[arg-type]
    return found


def _plain(tensor: Tensor) -> Tensor:
    if tensor.is_inference():
        with torch.inference_mode(False):
            tensor = tensor.clone()
    return torch.func.debug_unwrap(tensor)


def find_map(
    layer: Any, input: Any, window: Window, make: MakeMap, can_borrow: Callable[[Map], bool]
) -> tuple[Map, bool]:
    """The layer's map, and whether it was made for another window or other cells.

    Both libraries use whatever map they find under a key. `can_borrow` is false of one that would make the library
    fail or read stray memory: no model depends on that, so the layer gets its own. Layers with no key share a map
    only where it fits.
    """
    key = window if layer.indice_key is None else layer.indice_key
    found = input.indice_dict.get(key)
    if isinstance(found, Map):
        if _fits(found, input, window, layer.subm):
            return found, False
        if layer.indice_key is not None and can_borrow(found):
            _warn_of_borrowing(layer, input, found)
            return found, True
    return keep(input, key, make(input.indices, input.spatial_shape, input.batch_size, window, layer.subm)), False


def _fits(found: Map, input: Any, window: Window, subm: bool) -> bool:
    shape = [int(size) for size in input.spatial_shape]
    is_alike = (found.window, found.subm, found.shape) == (window, subm, shape)
    return is_alike and torch.equal(
        found.indices, input.indices.to(torch.promote_types(input.indices.dtype, torch.int32))
    )


def _warn_of_borrowing(layer: Any, input: Any, found: Map) -> None:
    """Once for a model, however many of its layers borrow and however often it runs."""
    if layer not in _WARNED_LAYERS and _WARNED not in input.indice_dict:
        warnings.warn(
            f"a sparse layer with kernel {tuple(layer.kernel_size)} reuses, under indice_key {layer.indice_key!r}, a "
            f"map that was made for another window or other cells (kernel {found.window.kernel}). The library that "
            "the model was trained with does the same; in a new model, give such layers different keys.",
            stacklevel=2,
        )
    _WARNED_LAYERS.add(layer)
    input.indice_dict[_WARNED] = True


def inverse_route(layer: Any, input: Any) -> Route:
    """Back to the cells before the layer that has the same key. Only the number of its taps must agree."""
    found = input.indice_dict.get(layer.indice_key)
    if not isinstance(found, Map) or found.table.shape[1] != math.prod(layer.kernel_size):
        raise ValueError(
            f"indice_key must name an earlier layer with kernel {layer.kernel_size}, got {layer.indice_key!r}"
        )
    if len(input.features) < len(found.table):
        raise ValueError(
            f"features must have the {len(found.table)} rows that the layer with indice_key {layer.indice_key!r} "
            f"gave, got {len(input.features)}"
        )
    return Route(maps.TRANSPOSE.call(found.table, len(found.indices)), found.indices.clone(), list(found.shape))


def convolve(layer: Any, input: Any, route: Route) -> Any:
    """A tensor of the input's class. A borrowed table with fewer taps than the layer takes the leading ones."""
    features = input.features
    weight = layer.weight.flatten(0, 2)[: route.table.shape[1]].to(features.dtype)
    bias = None if layer.bias is None else layer.bias.to(features.dtype)
    output = type(input)(
        CONVOLUTION.call(features, weight, bias, route.table), route.indices, route.shape, input.batch_size
    )
    output.indice_dict = input.indice_dict
    output.grid = input.grid
    return output
