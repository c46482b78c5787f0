"""Lets torch's utilities see the tensors within a `SparseTensor`.

Export and the transforms of `torch.func` walk through pytrees. FSDP walks through dataclasses instead. It is both.

The pytree's leaves are the features, the cells, and the cells before each layer that is not yet undone. The tables are
left behind, since they follow from those. Putting it together again checks nothing: torch also puts axes, shapes and
other things in the place of the tensors.
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from driveops.core import symbols
from driveops.ops.sparse.sites import Origin, Sites
from driveops.ops.sparse.window import Window

Kind = TypeVar("Kind", bound=type)
Parts = tuple[list[Any], tuple[Any, ...]]  # A node's children and its constants.


def register(kind: Kind) -> Kind:
    """For the class whose fields are `_features` and `_sites`."""
    _make_dataclass(kind)
    _register_node(kind, ("_features", "_sites"), _split_tensor, lambda parts, _: assemble(kind, *parts))
    _register_node(Sites, ("cells", "origin"), _split_sites, _join_sites)
    _register_node(Origin, ("sites",), _split_origin, _join_origin)
    torch.serialization.add_safe_globals([kind, Sites, Origin, Window])  # A program is saved with its example inputs.
    return kind


def assemble(kind: Any, features: Tensor, sites: Sites) -> Any:
    result = object.__new__(kind)
    result._features = features
    result._sites = sites
    return result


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


def _register_node(kind: type, names: tuple[str, ...], split: Callable[[Any], Parts], join: Callable[..., Any]) -> None:
    def split_with_names(node: Any) -> tuple[list[Any], Any]:
        children, constants = split(node)
        return list(zip(map(pytree.GetAttrKey, names), children, strict=False)), constants

    pytree.register_pytree_node(
        kind,
        split,
        join,
        flatten_with_keys_fn=split_with_names,
        serialized_type_name=f"driveops.{kind.__name__}",  # Saved programs hold this name, and the constants.
        to_dumpable_context=json.dumps,
        from_dumpable_context=lambda text: _as_tuples(json.loads(text)),
    )


def _split_tensor(x: Any) -> Parts:
    return [x._features, x._sites], ()


def _split_sites(sites: Sites) -> Parts:
    children: list[Any] = [sites.cells] if sites.origin is None else [sites.cells, sites.origin]
    return children, symbols.fixed(sites.sizes)  # An exported program cannot have a symbol among the constants.


def _join_sites(children: Any, sizes: tuple[int, ...]) -> Sites:
    cells, *origin = children
    return Sites(cells, sizes, *origin)


def _split_origin(origin: Origin) -> Parts:
    return [origin.sites], tuple(origin.window)


def _join_origin(children: Any, window: tuple[Any, ...]) -> Origin:
    (sites,) = children
    return Origin(sites, Window(*window), table=None)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
