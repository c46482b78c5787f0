import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.links.plan import count_links, run_length

_ELEMENTS_AT_A_TIME = 1 << 24


def sum_links(
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> Tensor:
    width = features.shape[1]
    table, factors, sources, targets = prepare(features, weights, sources, targets, size)
    output = table.new_zeros((size + 1, width))
    step = max(size, _ELEMENTS_AT_A_TIME // max(1, width), 1)
    for first in range(0, max(1, len(sources)), step):
        terms = table.index_select(0, sources[first : first + step])
        if factors is not None:
            terms = terms * factors[first : first + step]
        output = output.index_add(0, targets[first : first + step], terms)
    return output[:size]


def prepare(
    features: Tensor, weights: Tensor | None, sources: Tensor | None, targets: Tensor | None, size: int
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """The same arguments with every index spelt out. Dropped links join a spare last row at each end."""
    rows = features.shape[0]
    links = count_links(sources, targets)
    numbers = torch.arange(links, device=features.device)
    sources = numbers // run_length(links, rows) if sources is None else sources.long()
    targets = numbers // run_length(links, size) if targets is None else targets.long()
    kept = (sources >= 0) & (sources < rows) & (targets >= 0) & (targets < size)
    table = torch.nn.functional.pad(features.to(compute_dtype(features.dtype)), (0, 0, 0, 1))
    factors = None if weights is None else weights.to(table.dtype).where(kept, 0)[:, None]
    return table, factors, sources.where(kept, rows), targets.where(kept, size)


def list_links(targets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    keys, order = targets.long().where((targets >= 0) & (targets < size), size).sort(stable=True)
    return order, torch.searchsorted(keys, torch.arange(size + 1, device=keys.device))


def number_points(index: Tensor, points: int) -> Tensor:
    """From (B, E) indices within their scans to rows of all B·N; −1 for one that is out of range."""
    firsts = torch.arange(len(index), device=index.device)[:, None] * points
    return torch.where((index >= 0) & (index < points), index + firsts, -1).flatten()
