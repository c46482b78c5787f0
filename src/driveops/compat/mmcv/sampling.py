"""Furthest point sampling with the ties of mmcv's CUDA kernel.

Point i belongs to thread i mod T, which keeps the first of its equals. The threads then meet in a tree, whose last
round prefers an even thread, the round before that one whose second bit is 0, and so on. Our kernels take the lowest
index, so they get the points in that order of preference.
"""

import math

import torch
from torch import Tensor

from driveops.compat.shared import points as pointnet
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs

_MOST_THREAD_BITS = 10


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    checks.rank("points_xyz", points_xyz, 3, "(B, N, 3)")
    order = _by_preference(points_xyz)
    return _renumbered(pointnet.furthest_point_sample(points_xyz.detach()[:, order], num_points), order)


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    checks.rank("points_dist", points_dist, 3, "(B, N, N)")
    order = _by_preference(points_dist)
    checks.shape("points_dist", points_dist, (len(points_dist), len(order), len(order)), "(B, N, N)")
    rows = points_dist.detach().index_select(1, order)
    reordered = rows.gather(2, order.expand_as(rows))
    return _renumbered(pointnet.furthest_point_sample_with_dist(reordered, num_points), order)


@outside_graphs
def _by_preference(batch: Tensor) -> Tensor:
    """The (N,) indices along the second axis. Index 0 stays first, and so is still the first sample."""
    count = batch.shape[1]
    index = torch.arange(count, device=batch.device)
    thread_bits = min(int(math.log2(max(count, 1))), _MOST_THREAD_BITS)
    reversed_thread = torch.zeros_like(index)
    for bit in range(thread_bits):
        reversed_thread = 2 * reversed_thread + (index >> bit) % 2
    return reversed_thread.argsort(stable=True)


def _renumbered(taken: Tensor, order: Tensor) -> Tensor:
    return order[taken].int() if len(order) else taken.int()
