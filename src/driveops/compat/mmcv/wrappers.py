"""Replacements for the Python of `mmcv.ops` that insists on CUDA, skips the extension or knows one weight layout.

Two modules of mmdetection and mmdetection3d, which would stop a training step, are mended too.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

import driveops
from driveops.compat.adapter import Edit
from driveops.compat.mmcv import h3dnet, sampling, sparse_maps, sparse_tensor
from driveops.compat.shared import mmdet_focal_loss, points, roi_pooling, sparse, spconv2
from driveops.compat.shared.attention import attend_packed
from driveops.compat.shared.boxes import centred
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.into import is_plain_cpu_call


def _set_forward(function_class: Any, function: Callable[..., Tensor]) -> None:
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        index = function(*arguments)
        ctx.mark_non_differentiable(index)
        return index

    function_class.forward = staticmethod(forward)


def _boxes(module: Any) -> None:
    module.points_in_boxes_part = lambda points, boxes: driveops.points_in_boxes(points, centred(boxes)).int()
    module.points_in_boxes_all = lambda points, boxes: driveops.points_in_boxes_mask(points, centred(boxes)).int()


def _differentiable_iou(module: Any) -> None:
    module.diff_iou_rotated_2d = lambda box1, box2: driveops.box_iou_bev(box1, box2, aligned=True)
    module.diff_iou_rotated_3d = lambda box3d1, box3d2: driveops.box_iou_3d(box3d1, box3d2, aligned=True)


def _roi_aware_pooling(module: Any) -> None:
    own_forward = module.RoIAwarePool3d.forward

    def forward(layer: Any, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        if not is_plain_cpu_call(rois, pts, pts_feature):
            return own_forward(layer, rois, pts, pts_feature)
        options = (layer.out_size, layer.max_pts_per_voxel, layer.mode)
        return roi_pooling.pool_without_lists(pts, pts_feature, centred(rois, "rois"), None, *options)

    module.RoIAwarePool3d.forward = forward


def _attention(module: Any) -> None:
    module.multi_scale_deformable_attn_pytorch = attend_packed


def _sparse_convolution(module: Any) -> None:
    own_forward = module.SparseConvolution.forward

    def forward(layer: Any, input: Any) -> Any:
        return forward_with(layer, None, input)

    def forward_with(layer: Any, epilogue: Epilogue | None, input: Any) -> Any:
        if layer.ndim <= 3 and not _is_matrix_product(layer):
            return sparse.convolve(layer, input, sparse_maps.route(layer, input), epilogue)
        output = own_forward(layer, input)
        if epilogue is not None:
            output.features = epilogue.apply(output.features)
        return output

    module.SparseConvolution.forward = forward
    module.SparseConvolution._forward_with = forward_with
    module.SparseConvolution._load_from_state_dict = spconv2.load_either_layout


def _is_matrix_product(layer: Any) -> bool:
    """With a single tap, mmcv ignores even the stride."""
    return spconv2.is_pointwise(layer) if spconv2.trained_with_spconv2(layer) else math.prod(layer.kernel_size) == 1


def _naive_carafe(module: Any) -> None:
    """The two forms give the same, and this one's backward pass insists on CUDA."""
    module.carafe_naive = module.carafe


def _sampling(module: Any) -> None:
    _set_forward(module.FurthestPointSampling, sampling.furthest_point_sample)


PATCHES: dict[str, Edit] = {
    "mmcv.ops.carafe": _naive_carafe,
    "mmcv.ops.diff_iou_rotated": _differentiable_iou,
    "mmcv.ops.furthest_point_sample": _sampling,
    "mmcv.ops.knn": lambda module: _set_forward(module.KNN, points.knn),
    "mmcv.ops.multi_scale_deform_attn": _attention,
    "mmcv.ops.points_in_boxes": _boxes,
    "mmcv.ops.roiaware_pool3d": _roi_aware_pooling,
    "mmcv.ops.sparse_conv": _sparse_convolution,
    sparse_tensor.MODULE: sparse_tensor.mend,
    h3dnet.MODULE: h3dnet.mend,
    mmdet_focal_loss.MODULE: mmdet_focal_loss.mend,
}
