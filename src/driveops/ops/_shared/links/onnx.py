import torch
from torch import Tensor

from driveops.ops._shared.links.reference import prepare


def sum_links(
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> Tensor:
    table, factors, sources, targets = prepare(features, weights, sources, targets, size)
    terms = table.index_select(0, sources)
    if factors is not None:
        terms = terms * factors
    sums = table.new_zeros((size + 1, table.shape[1])).scatter_add(0, targets[:, None].expand_as(terms), terms)
    return sums[:-1]  # The last row took the dropped links.


def list_links(targets: Tensor, size: int) -> list[Tensor]:
    """The exported sum needs no sorted links, so these zeros leave the graph."""
    return [targets.new_zeros(length, dtype=torch.int64) for length in (targets.shape[0], size + 1)]
