"""`indice_pairs` is our neighbour table, transposed to (K, M). Only these functions can read it."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.compat.mmcv.sparse_maps import has_centre, window_of
from driveops.compat.shared.names import gradients
from driveops.compat.shared.sparse import map_of_cells, transposed_map_of_cells
from driveops.compat.shared.sparse_indices import own_copy
from driveops.compat.shared.tensor_notes import made_once, notes_on
from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.ops.sparse import maps, ordering
from driveops.ops.sparse.convolution import convolve
from driveops.ops.sparse.irregular_tables import with_own_rows
from driveops.ops.sparse.pooling import POOLING
from driveops.ops.sparse.tied_maxima import gradient_to_every_maximum

_HAS_CENTRE = "has centre"  # A note on `indice_pairs`: a submanifold layer reads them as they are.


def get_indice_pairs_2d_forward(*arguments: Any) -> list[Tensor]:
    return _indice_pairs(2, *arguments)


def get_indice_pairs_3d_forward(*arguments: Any) -> list[Tensor]:
    return _indice_pairs(3, *arguments)


def get_indice_pairs_2d_backward(indices: Tensor, grid: Tensor, *rest: Any) -> list[Tensor]:
    """Despite its name, the same with a scratch grid."""
    return _indice_pairs(2, indices, *rest)


def get_indice_pairs_3d_backward(indices: Tensor, grid: Tensor, *rest: Any) -> list[Tensor]:
    return _indice_pairs(3, indices, *rest)


def _indice_pairs(
    axes: int,
    indices: Tensor,
    batch_size: int,
    out_shape: Any,
    spatial_shape: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_padding: Any,
    subm: int,
    transpose: int,
) -> list[Tensor]:
    window = window_of(kernel_size, stride, padding, dilation, bool(subm), axes)
    if transpose and not subm:
        found = transposed_map_of_cells(own_copy(indices), spatial_shape, batch_size, window, out_shape)
    else:
        found = map_of_cells(own_copy(indices), spatial_shape, batch_size, window, bool(subm))
    indice_pairs = found.table.T
    notes_on(indice_pairs)[_HAS_CENTRE] = has_centre(found)
    return [found.out_indices, indice_pairs, (found.table >= 0).sum(dim=0, dtype=torch.int32)]


def indice_conv_forward(
    features: Tensor, filters: Tensor, indice_pairs: Tensor, counts: Tensor, sites: int, inverse: int, subm: int
) -> Tensor:
    table = _table(indice_pairs, sites, inverse, subm)
    return convolve(features, _by_tap(filters, features, table), None, table)


def fused_indice_conv_forward(features: Tensor, filters: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    return indice_conv_forward(features, filters, *rest) + bias


def indice_conv_backward(
    features: Tensor, filters: Tensor, grad: Tensor, indice_pairs: Tensor, counts: Tensor, inverse: int, subm: int
) -> list[Tensor]:
    table = _table(indice_pairs, len(grad), inverse, subm)
    arguments = (features.detach(), _by_tap(filters.detach(), features, table), None, table)
    needed = [True, True, False]
    if is_on_gpu(features):
        found = ordering.find(table, len(features), trains=True)
        grad_features, grad_taps = gradients("sparse_ordered_conv", grad, *arguments, *found, needed=needed)
    else:
        grad_features, grad_taps = gradients("sparse_conv", grad, *arguments, needed=needed)
    unused_taps = math.prod(filters.shape[:-2]) - len(grad_taps)
    grad_filters = torch.nn.functional.pad(grad_taps, (0, 0, 0, 0, 0, unused_taps)) if unused_taps else grad_taps
    return [grad_features, grad_filters.reshape(filters.shape).to(filters.dtype)]


def indice_maxpool_forward(features: Tensor, indice_pairs: Tensor, counts: Tensor, sites: int) -> Tensor:
    """mmcv's maximum starts from 0."""
    return POOLING.call(features.detach(), _table(indice_pairs, sites)).relu_()


def indice_maxpool_backward(
    features: Tensor, output: Tensor, grad: Tensor, indice_pairs: Tensor, counts: Tensor
) -> Tensor:
    return gradient_to_every_maximum(features, output, grad, _table(indice_pairs, len(grad)))


def _by_tap(filters: Tensor, features: Tensor, table: Tensor) -> Tensor:
    """Pairs that were made for a smaller kernel take the leading taps."""
    return filters.flatten(0, -3)[: table.shape[1]].to(features.dtype)


def _table(indice_pairs: Tensor, sites: int, inverse: int = 0, subm: int = 0) -> Tensor:
    """(sites, K). On a GPU it is one tensor until the pairs are edited, so its sites are sorted only once."""
    sites = checks.integer("num_activate_out", sites, minimum=0)
    checks.rank("indice_pairs", indice_pairs, 2, "(K, M), as get_indice_pairs gives it")
    checks.dtype("indice_pairs", indice_pairs, (torch.int32,))
    if inverse:
        checks.fits_memory("num_activate_out", 4 * sites * len(indice_pairs))
    else:
        checks.shape("indice_pairs", indice_pairs, (len(indice_pairs), sites), "(K, num_activate_out)")

    def rearranged() -> Tensor:
        table = indice_pairs.detach().T  # A plain view would keep the pairs alive.
        if inverse:
            table = maps.TRANSPOSE.call(table, sites)
        is_complete = not subm or (not inverse and notes_on(indice_pairs).get(_HAS_CENTRE))
        return table if is_complete else with_own_rows(table)

    return made_once(indice_pairs, (sites, bool(inverse), bool(subm)), rearranged)
