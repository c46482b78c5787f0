"""A caller may edit a sparse tensor's indices at any time. So maps hold copies, and recognise their equals."""

import torch
from torch import Tensor

from driveops.compat.shared.tensor_notes import keeps_notes, notes_on
from driveops.core.torch_private import nothing_intercepts
from driveops.ops.sparse import kept
from driveops.ops.sparse.sites import narrowed

_SAME_CELLS = "same cells"  # A note on a caller's indices: the maps' own tensor that equals them.


def shared_copy(indices: Tensor) -> Tensor:
    """As `own_copy`. On a GPU it is made once for a tensor of indices, which `are_the_same` then need not compare."""
    notes = notes_on(indices)
    has_copy = _SAME_CELLS in notes and nothing_intercepts((indices,))  # A tracer would take it for a constant.
    cells = notes[_SAME_CELLS] if has_copy else own_copy(indices)
    if keeps_notes(cells):
        notes[_SAME_CELLS] = cells
    return cells


def own_copy(indices: Tensor) -> Tensor:
    """In int32, and no inference tensor, so that training can use it and its edits are counted."""
    return kept.make(narrowed, indices)


def handed_out(cells: Tensor) -> Tensor:
    """A copy of a map's cells for a layer's output, which the next layer recognises without comparing them."""
    indices = kept.make(torch.clone, cells) if keeps_notes(cells) else cells.clone()
    notes_on(indices)[_SAME_CELLS] = cells
    return indices


def recognisable(indices: Tensor, cells: Tensor) -> Tensor:
    """A caller's indices, which equal a map's cells.

    An inference tensor on a GPU gives way to a copy, since each later layer would have to compare it.
    """
    needs_copy = keeps_notes(indices) and indices.is_inference() and indices.dtype is torch.int32
    return handed_out(cells) if needs_copy else indices


def are_the_same(indices: Tensor, cells: Tensor) -> bool:
    """Whether a caller's indices equal a map's cells."""
    notes = notes_on(indices)
    if notes.get(_SAME_CELLS) is cells:
        return True
    if not torch.equal(cells, indices.to(torch.promote_types(indices.dtype, torch.int32))):
        return False
    notes[_SAME_CELLS] = cells
    return True
