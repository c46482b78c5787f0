from typing import Any

import torch
from torch import Tensor

from driveops.ops._shared.links.reference import prepare


def sum_links(
    features: Tensor, weights: Tensor | None, sources: Tensor | None, targets: Tensor | None, *rest: Any
) -> Tensor:
    table, factors, sources, targets = prepare(features, weights, sources, targets, rest[-1])
    terms = table.index_select(0, sources) if factors is None else table.index_select(0, sources) * factors
    return table.new_zeros((rest[-1] + 1, table.shape[1])).scatter_add(0, targets[:, None].expand_as(terms), terms)[:-1]


def list_links(targets: Tensor, size: int) -> list[Tensor]:
    """The exported sum reads no lists, so these leave the graph."""
    return [targets.new_zeros(length, dtype=torch.int64) for length in (targets.shape[0], size + 1)]
