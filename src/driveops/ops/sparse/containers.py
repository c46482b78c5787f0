"""Lets torch's utilities see the tensors within a `SparseTensor`.

Export and the transforms of `torch.func` walk through pytrees. FSDP walks through dataclasses instead. It is both.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.utils import _pytree as pytree

from driveops.core import symbols
from driveops.ops.sparse.sites import Origin, Sites
from driveops.ops.sparse.window import Triple, Window

Kind = TypeVar("Kind", bound=type)

# For some sites and those before each layer that is not yet undone: their sizes, and the window that made them.
Grids = tuple[tuple[Triple, Window | None], ...]


def register(kind: Kind) -> Kind:
    """For the class whose fields are `_features` and `_sites`."""
    _make_dataclass(kind)
    pytree.register_pytree_node(
        kind,
        _flatten,
        functools.partial(_unflatten, kind),
        flatten_with_keys_fn=_flatten_with_keys,
        serialized_type_name="driveops.SparseTensor",  # Saved programs hold this name, and the grids.
        to_dumpable_context=json.dumps,
        from_dumpable_context=_read_grids,
    )
    return kind


def assemble(kind: Any, features: Tensor, sites: Sites) -> Any:
    result = object.__new__(kind)
    result._features = features
    result._sites = sites
    return result


def flatten_sites(sites: Sites) -> tuple[list[Tensor], Grids]:
    """The cells of these sites and of their origins. The tables are left behind, since they follow from those."""
    if sites.origin is None:
        return [sites.cells], ((sites.sizes, None),)
    cells, grids = flatten_sites(sites.origin.sites)
    return [sites.cells, *cells], ((sites.sizes, sites.origin.window), *grids)


def unflatten_sites(cells: Sequence[Tensor], grids: Grids) -> Sites:
    sizes, window = grids[0]
    if window is None:
        return Sites(cells[0], sizes)
    return Sites(cells[0], sizes, Origin(unflatten_sites(cells[1:], grids[1:]), window, table=None))


def _make_dataclass(kind: Any) -> None:
    """`dataclasses.replace` passes the fields to the constructor, which otherwise takes the user's arguments."""
    construct = kind.__init__

    @functools.wraps(construct)
    def construct_or_assemble(self: Any, *arguments: Any, **named: Any) -> None:
        if not arguments and named.keys() == {"_features", "_sites"}:
            self._features = named["_features"]
            self._sites = named["_sites"]
        else:
            construct(self, *arguments, **named)

    kind.__init__ = construct_or_assemble
    dataclasses.dataclass(kind, init=False, repr=False, eq=False, match_args=False)


def _flatten(x: Any) -> tuple[list[Tensor], Grids]:
    cells, grids = flatten_sites(x._sites)
    # A pytree's structure is a constant of an exported program, so it can hold no symbol.
    return [x._features, *cells], tuple([(symbols.fixed(sizes), window) for sizes, window in grids])


def _flatten_with_keys(x: Any) -> tuple[list[tuple[Any, Tensor]], Grids]:
    leaves, grids = _flatten(x)
    names = ["features", *["_sites." + "origin.sites." * depth + "cells" for depth in range(len(grids))]]
    return [(pytree.GetAttrKey(name), leaf) for name, leaf in zip(names, leaves, strict=True)], grids


def _unflatten(kind: Any, leaves: Iterable[Any], grids: Grids) -> Any:
    """Nothing is checked: torch also puts axes, shapes and other things in the place of the tensors."""
    features, *cells = leaves
    return assemble(kind, features, unflatten_sites(cells, grids))


def _read_grids(text: str) -> Grids:
    return tuple((tuple(sizes), window and Window(*map(tuple, window))) for sizes, window in json.loads(text))
