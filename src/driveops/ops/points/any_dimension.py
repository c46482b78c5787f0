"""Searches among points with any number of coordinates. They compare all pairs, a few queries at a time."""

import torch
from torch import Tensor

from driveops.ops._shared import scans
from driveops.ops._shared.ranking import first_hits, row_chunks


def radius_query_in_any_dimension(
    points: Tensor, queries: Tensor, radius: float, most: int, counts: Tensor, query_counts: Tensor
) -> Tensor:
    """For each query, the first `most` points of its scan that are nearer than `radius`.

    Args:
        points: (N, D), stacked scans.
        queries: (M, D), likewise.
        counts: (B,), the points of each scan. The caller has checked them, and `query_counts` too.

    Returns:
        (2, E) int64, the query and the point of each pair.
    """
    starts = scans.bounds(points, counts).tolist()
    query_starts = scans.bounds(queries, query_counts).tolist()
    pairs = [points.new_empty((2, 0), dtype=torch.int64)]
    for scan in range(len(counts)):
        candidates = points[starts[scan] : starts[scan + 1]]
        for rows in row_chunks(query_starts[scan], query_starts[scan + 1], candidates.numel()):
            is_near = (queries[rows, None] - candidates).square().sum(dim=2) < radius * radius
            found = first_hits(is_near, min(most, len(candidates)))
            query, slot = (found >= 0).nonzero().unbind(1)
            pairs.append(torch.stack((query + rows.start, found[query, slot] + starts[scan])))
    return torch.cat(pairs, dim=1)
