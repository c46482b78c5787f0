"""One call of each operator that no small sample reaches: those of the adapters, of large inputs or of old programs."""

from typing import Any

import torch

from driveops.core.operator import OPERATORS, Operator


def operator_of(label: str) -> Operator:
    """A label is the name under `torch.ops.driveops`. After a comma, it says how a call takes another kernel."""
    return OPERATORS[label.partition(",")[0]]


def other_calls() -> dict[str, list[Any]]:
    """The arguments, by labels for `operator_of`. They draw from torch's global generator."""
    index = torch.tensor([1, 0, 1])
    order = torch.tensor([1, 0, 2])
    starts = torch.tensor([0, 1, 3])
    listed = [torch.tensor([[5.0, 1], [2, 3], [4, 6]]), index, 2, "max", order, starts]
    table = torch.tensor([[0, -1], [1, 0]]).int()
    ordered = [torch.randn(2, 3), torch.randn(2, 3, 4), None, table, torch.tensor([1, 0]), None, None]
    boxes = torch.rand(2, 7) + 1
    members = torch.randint(3, (2, 1, 2, 1, 3)).int()
    planes = [torch.randn(2, 5, 3), torch.randint(-1, 3, (2, 4, 2)), torch.rand(2, 4, 2), True]
    links = [torch.randn(3, 2), torch.rand(3), order, index, None, None, 1, 2]
    copies = [torch.randn(3, 2), None, index, None, None, None, 1, 3]
    deformable = [torch.randn(1, 2, 3, 3), torch.randn(1, 2, 3, 3), torch.randn(2, 2, 1, 1), None, None]
    return {
        "add_relu_": [torch.randn(2, 3), torch.randn(2, 3)],
        "aligned_overlap_with_margin": [torch.rand(3, 5) + 0.5, torch.rand(3, 5) + 0.5, 0.01],
        "dense_conv": [torch.randn(1, 16, 16, 16), torch.randn(3, 16, 3, 3), None, None, *[[1, 1]] * 3, False, True],
        "dense_conv, 1×1": [torch.randn(1, 4, 3, 3), torch.randn(3, 4, 1, 1), None, None, *[[1, 1]] * 3, False, True],
        "deform_conv2d_fused": [*deformable, [1, 1], [0, 0, 0, 0], [1, 1], torch.randn(1, 2, 3, 3), True],
        "first_in_cells": [torch.rand(9, 3), torch.rand(2, 3), None, None, 0.6, False, [2, 1, 2], True],
        "furthest_point_sample_in_half": [torch.randn(2, 5, 3).half(), 3],
        "furthest_sample_in_runs": [torch.randn(5, 3), torch.tensor([2, 3]), torch.tensor([1, 2]), 3],
        "furthest_sample_of_stack": [torch.randn(5, 3), torch.tensor([2, 3]), torch.tensor([1, 2]), 3],
        "furthest_sample_past_padding": [torch.randn(2, 5, 3), 3],
        "furthest_sample_with_tree_ties": [torch.randn(2, 5, 3), 3, False],
        "furthest_sample_with_tree_ties, distances": [torch.rand(2, 5, 5), 3, True],
        "gather_planes": planes,
        "gather_planes, copies": [torch.randn(2, 2, 3), torch.randint(-1, 3, (2, 4, 1)), None, True],
        "gather_planes_backward": [torch.randn(2, 5, 4), *planes, [True]],
        "group_in_stack": [torch.randn(5, 3), table, torch.tensor([2, 3]), torch.tensor([1, 1])],
        "intervals_are_runs": [index[1:], starts[:2], torch.tensor([1, 1]), 2],
        "interval_points": [index, order, starts, 2],
        "iou_with_margin": [torch.rand(3, 5) + 0.5, torch.rand(2, 5) + 0.5, 0.01],
        "knn_distances": [torch.randn(5, 3), torch.randn(2, 3), None, None, 2],
        "knn_in_any_dimension": [torch.rand(5, 4), torch.rand(2, 4), torch.tensor([5]), torch.tensor([2]), 3],
        "list_cells": [torch.randint(-1, 2, (9, 2))],
        "number_lift_splat_cells": [torch.randint(-1, 3, (9, 4)), [2, 2, 3, 3]],
        "radius_query_in_any_dimension": [
            torch.rand(5, 4),
            torch.rand(2, 4),
            torch.tensor([5]),
            torch.tensor([2]),
            3,
            1.0,
        ],
        "recount_rows": [torch.randn(2, 3)],
        "renumber_in_stack": [table, torch.tensor([2, 3]), torch.tensor([1, 1]), "ball"],
        "roi_grids": [torch.rand(9, 3) + 1, torch.randn(9, 2), boxes, boxes + 0.1, [2, 1, 2], 3, "max"],
        "roi_grids_gradient": [torch.randn(members.shape), members, members, 3, "mean"],
        "roi_grids_gradient, maxima": [torch.randn(members.shape), members, members, 3, "max"],
        "scatter_argmax": listed[:3],
        "scatter_listed": listed,
        "scatter_listed_backward": [torch.randn(2, 2), torch.tensor([[1, 1], [0, 2]]), *listed, [True]],
        "scatter_max_int32": listed[:3],
        "scatter_max_int32_backward": [torch.randn(2, 2), torch.tensor([[1, 1], [0, 2]]).int(), *listed[:3], [True]],
        "sparse_fused_conv": [*ordered[:5], torch.randn(2, 4), True],
        "sparse_order": [table],
        "sparse_ordered_conv": ordered,
        "sparse_ordered_conv_backward": [torch.randn(2, 4), *ordered, [True, True, False]],
        "sparse_tied_maxima": [torch.ones(2, 3), torch.ones(2, 3), torch.ones(2, 3), table],
        "sum_links_into_planes": links,
        "sum_links_into_planes_backward": [torch.randn(1, 2, 2), *links, [True, True]],
        "sum_links_into_planes_backward, copies": [torch.randn(1, 2, 3), *copies, [True, False]],
        "sum_vector": [torch.randn(3), index, 2],
        "sum_vector_backward": [torch.randn(2), torch.randn(3), index, 2, [True]],
        "three_nearest_in_runs": [torch.rand(2, 3), torch.rand(2, 4, 3), index, torch.tensor([[0, 2], [2, 1]])],
        "unbroadcast": [torch.randn(2, 3, 4), [3, 1]],
    }
