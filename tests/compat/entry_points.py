"""A valid call of every entry point of the extensions."""

from typing import NamedTuple

import torch
from torch import rand, randn, tensor

from driveops.compat import bevfusion, mmcv, sparse4d
from tests.compat import mmcv_image_entry_points, pcdet_entry_points, sampling_calls
from tests.ops.aggregation.records import aggregation
from tests.ops.attention.records import attention


class Output(NamedTuple):
    """Marks an argument that the entry point writes."""

    tensor: torch.Tensor


class Call(NamedTuple):
    arguments: list
    named: dict


def entry_points():
    of_bevfusion = {name: each for members in bevfusion.EXTENSIONS.values() for name, each in members.items()}
    others = pcdet_entry_points.entry_points() | sampling_calls.entry_points()
    return mmcv.entry_points() | sparse4d.ENTRY_POINTS | of_bevfusion | others


def call(*arguments, **named):
    return Call(list(arguments), named)


def floats(*shape):
    return Output(torch.zeros(shape))


def ints(*shape, dtype=torch.int32):
    return Output(torch.zeros(shape, dtype=dtype))


def gradients_of(*tensors):
    return [floats(*each.shape) for each in tensors]


def _boxes():
    boxes = tensor([[0, 0, -1, 3, 3, 2, 0.5], [0.5, 0, -1, 3, 2, 2, 0], [9, 9, 0, 1, 1, 1, 0]])
    flat, scores, points, features = boxes[:, [0, 1, 3, 4, 6]], rand(3), randn(30, 3), randn(30, 4)
    kept = (ints(3, dtype=torch.int64), ints(dtype=torch.int64))
    batches = (boxes.repeat(2, 1, 1), randn(2, 30, 3))
    grids = (3, 2, 3, 2)
    members = torch.randint(1, 4, (*grids, 5)).int()
    return {
        "box_iou_rotated": [call(flat, flat, floats(*shape), 0, False) for shape in ((9,), (3, 3))],
        "nms_rotated": [call(flat, scores, scores.argsort(), flat, scores.int(), 0.1, False)],
        "nms": [call(flat[:, :4].abs().cumsum(1), scores, iou_threshold=0.1, offset=1)],
        "iou3d_boxes_overlap_bev_forward": [call(boxes, boxes[:2], floats(3, 2))],
        "iou3d_nms3d_forward": [call(boxes, *kept, nms_overlap_thresh=0.1)],
        "iou3d_nms3d_normal_forward": [call(boxes, *kept, nms_overlap_thresh=0.1)],
        "points_in_boxes_part_forward": [call(*batches, ints(2, 30))],
        "points_in_boxes_all_forward": [call(*batches, ints(2, 30, 3))],
        "points_in_boxes_cpu_forward": [call(boxes, points, ints(3, 30))],
        "roipoint_pool3d_forward": [call(batches[1], batches[0], randn(2, 30, 4), floats(2, 3, 5, 7), ints(2, 3))],
        "roiaware_pool3d_forward": [
            call(boxes, points, features, argmax, ints(*grids, 5), floats(*grids, 4), pool_method=method)
            for method, argmax in enumerate((ints(*grids, 4), ints(*grids, 4).tensor))
        ],
        "roiaware_pool3d_backward": [
            call(members, members[..., 1:] - 2, randn(*grids, 4), floats(30, 4), pool_method=method)
            for method in (0, 1)
        ],
    }


def _convolutions():
    x, weight, bias, grad, scratch = randn(2, 4, 5, 6), randn(3, 4, 3, 3), randn(3), randn(2, 3, 5, 6), randn(0)
    offset = randn(2, 18, 5, 6)
    plain = dict.fromkeys(("dH", "dW", "padH", "padW", "dilationH", "dilationW"), 1)
    modulated = dict.fromkeys(("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w"), 1)
    modulated |= {"deformable_group": 1, "with_bias": True}
    samplings = [(offset, rand(2, 9, 5, 6)), (randn(2, 18, 7, 8), rand(2, 9, 7, 8))]
    leading = (x, weight, bias, scratch)
    return {
        "deform_conv_forward": [call(x, weight, offset, floats(*grad.shape), scratch, scratch, **plain)],
        "deform_conv_backward_input": [call(x, offset, grad, *gradients_of(x, offset), weight, scratch, **plain)],
        "deform_conv_backward_parameters": [call(x, offset, grad, *gradients_of(weight), scratch, scale=2, **plain)],
        "modulated_deform_conv_forward": [
            call(*leading, *sampling, floats(*grad.shape), scratch, **modulated) for sampling in samplings
        ],
        "modulated_deform_conv_backward": [
            call(*leading, *sampling, scratch, *gradients_of(x, weight, bias, *sampling), grad, **modulated)
            for sampling in samplings
        ],
    }


def _sampled_maps():
    found = {name: [call(*arguments)] for name, arguments in sampling_calls.arguments().items()}
    for name, tensors, named in (
        ("ms_deform_attn", list(attention().values()), {"im2col_step": 64}),
        ("deformable_aggregation", list(aggregation().values()), {}),
    ):
        grad = torch.randn_like(entry_points()[f"{name}_forward"](*tensors, **named))
        found[f"{name}_forward"] = [call(*tensors, **named)]
        found[f"{name}_backward"] = [call(*tensors, grad, *gradients_of(tensors[0], *tensors[3:]), **named)]
    return found


def _images():
    x, rois, scratch = randn(2, 3, 6, 7), tensor([[0, 1, 1, 4, 5.0], [1, 0, 2, 6, 4]]), randn(0)
    options = {"aligned_height": 2, "aligned_width": 3, "spatial_scale": 1.0, "pool_mode": 1, "aligned": True}
    loss = call(randn(4, 3), tensor([0, 2, 3, 1]), rand(3), floats(4, 3), gamma=2.0, alpha=0.25)
    return {
        "roi_align_forward": [
            call(x, rois, floats(2, 3, 2, 3), scratch, scratch, sampling_ratio=ratio, **options) for ratio in (0, 2)
        ],
        "roi_align_backward": [
            call(randn(2, 3, 2, 3), rois, scratch, scratch, *gradients_of(x), sampling_ratio=0, **options)
        ],
        "sigmoid_focal_loss_forward": [loss],
        "sigmoid_focal_loss_backward": [loss],
    }


def _rotated():
    x, rois = randn(2, 3, 6, 7), tensor([[0, 3, 3, 4, 2, 0.5], [1, 2, 4, 6, 3, -2]])
    options = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 1.0, "sampling_ratio": 0}
    options |= {"aligned": True, "clockwise": False}
    corners = tensor([0.0, 0, 2, 0, 2, 2, 0, 2]) + rand(3, 8)
    return {
        "roi_align_rotated_forward": [call(x, rois, floats(2, 3, 2, 3), **options)],
        "roi_align_rotated_backward": [call(randn(2, 3, 2, 3), rois, *gradients_of(x), **options)],
        "box_iou_quadri": [call(corners, corners[:2], floats(6), 0, False), call(corners, corners, floats(3), 1, True)],
    }


def _points():
    xyz, queries, features, weights = rand(2, 9, 3), rand(2, 4, 3), randn(2, 5, 9), rand(2, 4, 3)
    index, grad = torch.randint(9, (2, 4, 3)).int(), randn(2, 5, 4, 3)
    counts, query_counts, rows = tensor([9, 9]).int(), tensor([4, 4]).int(), index.flatten(0, 1)
    banks = (randn(2, 9, 2, 5), randn(2, 9, 2, 5), randn(2, 4, 3, 2))
    return {
        "furthest_point_sampling_forward": [call(xyz, rand(2, 9), ints(2, 4))],
        "furthest_point_sampling_with_dist_forward": [call(torch.cdist(xyz, xyz), rand(2, 9), ints(2, 4))],
        "knn_forward": [call(xyz, queries, ints(2, 4, 2), floats(2, 4, 2))],
        "three_nn_forward": [call(queries, xyz, floats(2, 4, 3), ints(2, 4, 3))],
        "ball_query_forward": [call(queries, xyz, ints(2, 4, 3), 2, 9, 4, 0.1, 0.7, 3)],
        "stack_ball_query_forward": [
            call(queries.flatten(0, 1), query_counts, xyz.flatten(0, 1), counts, ints(8, 3), 0.7, 3)
        ],
        "group_points_forward": [call(features, index, floats(2, 5, 4, 3))],
        "group_points_backward": [call(grad, index, floats(2, 5, 9))],
        "gather_points_forward": [call(features, index[..., 0], floats(2, 5, 4))],
        "gather_points_backward": [call(grad[..., 0], index[..., 0], floats(2, 5, 9))],
        "stack_group_points_forward": [call(randn(18, 5), counts, rows, query_counts, floats(8, 5, 3))],
        "stack_group_points_backward": [call(randn(8, 5, 3), rows, query_counts, counts, floats(18, 5))],
        "three_interpolate_forward": [call(features, index, weights, floats(2, 5, 4))],
        "three_interpolate_backward": [call(grad[..., 0], index, weights, floats(2, 5, 9))],
        "assign_score_withk_forward": [call(*banks, index.long(), floats(2, 5, 4, 3))],
        "assign_score_withk_backward": [call(grad, *banks, index.long(), *gradients_of(*banks))],
    }


def _sparse():
    cells = torch.ones(1, 4, 4, 4).nonzero()[::3].int()
    geometry = (1, [2] * 3, [4] * 3, [3] * 3, [2] * 3, [1] * 3, [1] * 3, [0] * 3, 0, 0)
    out_cells, *pairs = entry_points()["get_indice_pairs_3d_forward"](cells, *geometry)
    sites = len(out_cells)
    features, filters, grad = randn(len(cells), 2), randn(3, 3, 3, 2, 2), randn(sites, 2)
    pooled = entry_points()["indice_maxpool_forward"](features, *pairs, sites)
    flat_cells = torch.ones(1, 4, 4).nonzero()[::3].int()
    transposed = (1, [7] * 2, [4] * 2, [3] * 2, [2] * 2, [1] * 2, [1] * 2, [0] * 2, 0, 1)
    return {
        "get_indice_pairs_2d_forward": [call(flat_cells, *transposed)],
        "get_indice_pairs_2d_backward": [call(flat_cells, cells[0], *transposed)],
        "get_indice_pairs_3d_forward": [call(cells, *geometry)],
        "get_indice_pairs_3d_backward": [call(cells, cells[0], *geometry)],
        "indice_conv_forward": [
            call(features, filters, *pairs, sites, 0, 0),
            call(grad, filters, *pairs, len(cells), 1, 0),
        ],
        "fused_indice_conv_forward": [call(features, filters, randn(2), *pairs, sites, 0, 0)],
        "indice_conv_backward": [call(features, filters, grad, *pairs, 0, 0)],
        "indice_maxpool_forward": [call(features, *pairs, sites)],
        "indice_maxpool_backward": [call(features, pooled, grad, *pairs)],
    }


def _voxels():
    points, grid = 2 * rand(30, 4), (torch.ones(3), tensor([0.0, 0, 0, 2, 2, 2]))
    cells = points[:, :3].int()
    pooled, _, *members = entry_points()["dynamic_point_to_voxel_forward"](points, cells, "max")
    lists = (floats(9, 3, 4), ints(9, 3), ints(9), ints(dtype=torch.int64))
    return {
        "dynamic_voxelize_forward": [call(points, *grid, ints(30, 3))],
        "hard_voxelize_forward": [call(points, *grid, *lists, max_points=3, max_voxels=9)],
        "dynamic_voxelize": [call(points, ints(30, 3), *grid)],
        "hard_voxelize": [call(points, floats(9, 3, 4), ints(9, 3), ints(9), *grid, 3, 9)],
        "dynamic_point_to_voxel_forward": [call(points, cells, "max")],
        "dynamic_point_to_voxel_backward": [call(floats(30, 4), pooled, points, pooled, *members, "max")],
    }


def _bev():
    depth, feat, grad = rand(2, 1, 3, 2, 2), randn(2, 1, 2, 2, 4), randn(2, 1, 2, 3, 4)
    lengths, starts = tensor([2, 3, 1]).int(), tensor([0, 2, 5]).int()
    runs = tensor([0, 0, 1, 1, 1, 2]).int()
    geometry = (torch.stack((runs % 2, runs, 0 * runs, runs // 2), dim=1), lengths, starts, *grad.shape[:4])
    ranks = (3 * torch.arange(6).int(), runs, 2 * runs, lengths, starts)
    backward = [call(grad, *gradients_of(depth, feat), depth, feat, *ranks)]
    return {
        "bev_pool_forward": [call(randn(6, 4), *geometry)],
        "bev_pool_backward": [call(grad, *geometry)],
        "bev_pool_v2_forward": [call(depth, feat, floats(*grad.shape), *ranks)],
        "bev_pool_v2_backward": backward,
        "bev_pool_v2_backward_opt": backward,
    }


def _borders():
    x, boxes, winners = randn(2, 8, 4, 5), rand(2, 3, 4) * 4, torch.randint(4, (2, 2, 3, 4)).int()
    labels = tensor([[1, 0, 0], [0, 0, 2]]).int()
    return {
        "border_align_forward": [call(x, boxes, floats(2, 2, 3, 4), ints(2, 2, 3, 4), pool_size=3)],
        "border_align_backward": [call(randn(2, 2, 3, 4), boxes, winners, *gradients_of(x), pool_size=3)],
        "pixel_group": [call(rand(2, 3), torch.ones_like(labels), rand(2, 3, 2), labels, labels, 3, 0.8)],
    }


def samples():
    """A list of calls for each name."""
    torch.manual_seed(0)
    found = _boxes() | _convolutions() | _sampled_maps() | _images() | _points() | _sparse() | _voxels() | _bev()
    found |= _borders() | _rotated() | mmcv_image_entry_points.samples(call, floats, ints)
    return found | pcdet_entry_points.samples(call, floats, ints)
