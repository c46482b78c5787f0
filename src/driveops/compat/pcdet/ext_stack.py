"""`pointnet2_stack_cuda`. Sizes that only repeat the tensors' are ignored."""

from torch import Tensor

import driveops
from driveops.compat.pcdet.ext_batch import farthest_point_sampling_wrapper
from driveops.compat.pcdet.vector_pooling import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)
from driveops.compat.shared import stacked_points
from driveops.compat.shared.outputs import add_by, fill, fill_by
from driveops.core import checks
from driveops.ops._shared.links.op import SUM_LINKS, link_weights
from driveops.ops._shared.scans import validate_counts
from driveops.ops.points.gathering import interpolation_links
from driveops.ops.points.library_sampling import OF_STACK
from driveops.ops.points.neighbours import NEAREST
from driveops.ops.points.stacks.op import RENUMBER

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


def ball_query_wrapper(
    b: int,
    m: int,
    radius: float,
    samples: int,
    centres: Tensor,
    centre_counts: Tensor,
    xyz: Tensor,
    counts: Tensor,
    idx: Tensor,
) -> None:
    stacked_points.ball_query(centres, centre_counts, xyz, counts, idx, radius, samples)


def voxel_query_wrapper(
    m: int,
    depth: int,
    height: int,
    width: int,
    samples: int,
    radius: float,
    reach_z: int,
    reach_y: int,
    reach_x: int,
    centres: Tensor,
    xyz: Tensor,
    cells: Tensor,
    table: Tensor,
    idx: Tensor,
) -> None:
    """Its indices are rows of the whole stack."""
    found = driveops.voxel_query(xyz, centres, cells, table, (reach_z, reach_y, reach_x), radius, samples)
    fill(idx=(idx, RENUMBER.call(found, None, None, "ball")))


def group_points_wrapper(
    b: int, m: int, c: int, s: int, features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor, output: Tensor
) -> None:
    _check_counts(features, counts, idx, idx_counts)
    stacked_points.group_points(features, counts, idx, idx_counts, output)


def group_points_grad_wrapper(
    b: int,
    m: int,
    c: int,
    n: int,
    s: int,
    grad: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    counts: Tensor,
    grad_features: Tensor,
) -> None:
    _check_counts(grad_features, counts, idx, idx_counts)
    stacked_points.group_points_backward(grad, idx, idx_counts, counts, grad_features)


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, temp: Tensor, counts: Tensor, idx: Tensor, sample_counts: Tensor
) -> None:
    checks.rank("idx", idx, 1, "(all samples,)")
    fill(idx=(idx, OF_STACK.call(xyz, counts, sample_counts, len(idx))))


def three_nn_wrapper(
    queries: Tensor, query_counts: Tensor, known: Tensor, counts: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """Its indices are rows of the whole stack. A missing neighbour is the scan's first row at infinity."""
    squares, rows = NEAREST.call(known, queries, counts, query_counts, 3)
    fill(dist2=(dist2, squares), idx=(idx, RENUMBER.call(rows, counts, query_counts, "nearest")))


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, output: Tensor) -> None:
    arguments, shape = interpolation_links(features, idx, weight)
    fill_by(SUM_LINKS, arguments, shape, output=output)


def three_interpolate_grad_wrapper(grad: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor) -> None:
    checks.rank("grad_features", grad_features, 2, "(M, C)")
    checks.rank("idx", idx, 2, "(N, 3)")
    checks.shape("grad", grad, (len(idx), grad_features.shape[1]), "(N, C)")
    checks.shape("weight", weight, tuple(idx.shape), "of idx")
    checks.index_within("idx", idx, len(grad_features))
    weights = link_weights("weight", weight.detach(), grad)
    add_by(SUM_LINKS, (grad, weights, None, idx.flatten(), None, None, len(grad_features)), grad_features=grad_features)


def _check_counts(features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> None:
    for name, rows, numbers in (("counts", features, counts), ("idx_counts", idx, idx_counts)):
        checks.rank(name, numbers, 1, "(B,)")
        validate_counts(name, rows, numbers)
