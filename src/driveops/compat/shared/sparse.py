"""What other libraries' sparse layers have in common: the maps that travel in a tensor's `indice_dict`.

`Sites` makes every map. What is here only gives one a name, and finds it again by the libraries' rules.
"""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.compat.shared.sparse_indices import are_the_same, handed_out, recognisable, shared_copy
from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.core.torch_private import any_requires_grad
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.reduction.grid import check_rows
from driveops.ops.sparse import convolution, ordering
from driveops.ops.sparse.ordering import Ordering
from driveops.ops.sparse.planes import to_contiguous_grid
from driveops.ops.sparse.sites import Sites, inverse_table, narrowed
from driveops.ops.sparse.window import Window

_WARNED = "driveops warned of a shared key"  # An entry of `indice_dict`, which reaches the layers that follow.
_WARNED_LAYERS: weakref.WeakSet[Any] = weakref.WeakSet()


class Map(NamedTuple):
    """An entry of a tensor's `indice_dict`. Pickles name this class and count on its fields.

    Nobody else holds its tensors, so a layer hands out copies.
    """

    window: Window
    subm: bool
    indices: Tensor  # (N, 1 + D) int32, for a grid of D axes
    shape: list[int]
    out_indices: Tensor  # (M, 1 + D) int32
    out_shape: list[int]
    table: Tensor  # (M, K) int32: the input row under each tap, or −1


class Route(NamedTuple):
    """What one layer reads, and where its result lies."""

    table: Tensor
    indices: Tensor
    shape: list[int]
    ordering: Ordering | None = None


MakeMap = Callable[[Tensor, Any, Any, Window, bool], Map]


def grid_sizes(shape: Any, batch_size: Any, axes: int = 3) -> tuple[int, ...]:
    """(batch, X, Y, Z), or with fewer axes, from Python's, NumPy's or torch's numbers."""
    sides = checks.integers("spatial_shape", [int(size) for size in shape], axes, minimum=1)
    return (checks.integer("batch_size", int(batch_size), minimum=0), *sides)


def dense(input: Any, channels_first: bool = True) -> Tensor:
    """Contiguous (batch, C, *spatial_shape), or with the channels last, from a sparse tensor of spconv 1's kind."""
    sizes = grid_sizes(input.spatial_shape, input.batch_size, len(input.spatial_shape))
    check_rows(input.features, input.indices)
    cells = input.indices if input.indices.dtype is torch.int32 else narrowed(input.indices)
    return to_contiguous_grid(input.features, cells, sizes, channels_first)


def make_map(indices: Tensor, shape: Any, batch_size: Any, window: Window, subm: bool) -> Map:
    """All the maps of one tensor of indices share one copy of it."""
    return map_of_cells(shared_copy(indices), shape, batch_size, window, subm)


def map_of_cells(cells: Tensor, shape: Any, batch_size: Any, window: Window, subm: bool) -> Map:
    """The map holds `cells` itself."""
    sites = _sites(cells, shape, batch_size, window)
    reached, table = sites.submanifold(window) if subm else sites.strided(window)
    return _map_between(sites, reached, table, window, subm)


def transposed_map_of_cells(cells: Tensor, shape: Any, batch_size: Any, window: Window, out_shape: Any) -> Map:
    """As `map_of_cells`, for a transposed layer. What falls outside `out_shape` is left out."""
    sites = _sites(cells, shape, batch_size, window)
    out_sides = checks.integers("out_shape", [int(size) for size in out_shape], len(window.kernel), minimum=1)
    reached, table = sites.transposed(window, out_sides)
    return _map_between(sites, reached, table, window, subm=False)


def _sites(cells: Tensor, shape: Any, batch_size: Any, window: Window) -> Sites:
    axes = len(window.kernel)
    checks.shape("indices", cells, (*cells.shape[:1], 1 + axes), f"(N, {1 + axes})")
    return Sites(cells, grid_sizes(shape, batch_size, axes))


def _map_between(sites: Sites, reached: Sites, table: Tensor, window: Window, subm: bool) -> Map:
    return Map(window, subm, sites.cells, list(sites.sizes[1:]), reached.cells, list(reached.sizes[1:]), table)


def passed_on(indices: Tensor, found: Map) -> Tensor:
    """The indices of a submanifold layer's output, given a map that fits them."""
    return recognisable(indices, found.indices)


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
    return is_alike and are_the_same(input.indices, found.indices)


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
    table = inverse_table(found.table, len(found.indices))
    return Route(table, handed_out(found.indices), list(found.shape))


def with_ordering(layer: Any, input: Any, route: Route) -> Route:
    """On a GPU. It is found with the route, outside any compiled graph, so that the layers of a map share it."""
    if not is_on_gpu(input.features):
        return route
    trains = torch.is_grad_enabled() and any_requires_grad(input.features, layer.weight)
    return route._replace(ordering=ordering.find(route.table, len(input.features), trains))


def convolve(layer: Any, input: Any, route: Route, epilogue: Epilogue | None = None) -> Any:
    """A tensor of the input's class. A borrowed table with fewer taps than the layer takes the leading ones."""
    features = input.features
    weight = layer.weight.flatten(0, -3)[: route.table.shape[1]].to(features.dtype)
    bias = None if layer.bias is None else layer.bias.to(features.dtype)
    convolved = convolution.convolve(features, weight, bias, route.table, route.ordering, epilogue)
    output = type(input)(convolved, route.indices, route.shape, input.batch_size)
    output.indice_dict = input.indice_dict
    output.grid = input.grid
    return output
