"""Valid calls of the entry points that only mmdetection's models reach."""

import torch
from torch import rand, randn, tensor


def samples(call, floats, ints):
    found = _suppression(call, floats) | _roi_pooling(call, floats, ints) | _layers(call, floats)
    return found | _sync_bn(call, floats) | {"get_compiler_version": [call()], "get_compiling_cuda_version": [call()]}


def _suppression(call, floats):
    boxes, scores = tensor([[0, 0, 4, 4], [1, 0, 5, 4], [9, 9, 12, 11.0]]), tensor([0.5, 0.9, 0.7])
    options = {"iou_threshold": 0.3, "sigma": 0.5, "min_score": 0.01, "offset": 0}
    return {
        "softnms": [call(boxes, scores, floats(3, 5), method=method, **options) for method in range(3)],
        "nms_match": [call(torch.cat((boxes, scores[:, None]), dim=1), iou_threshold=0.3)],
    }


def _roi_pooling(call, floats, ints):
    x, rois, none = randn(2, 3, 6, 7), tensor([[0, 1, 1, 4, 5.0], [1, 0, 2, 6, 4]]), randn(0)
    shape, offset = (2, 3, 2, 3), randn(2, 2, 2, 3)
    size = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 1.0}
    deformable = size | {"sampling_ratio": 0, "gamma": 0.1}
    return {
        "roi_pool_forward": [call(x, rois, floats(*shape), ints(*shape), **size)],
        "roi_pool_backward": [call(randn(shape), rois, torch.randint(42, shape).int(), floats(*x.shape), **size)],
        "deform_roi_pool_forward": [call(x, rois, each, floats(*shape), **deformable) for each in (offset, none)],
        "deform_roi_pool_backward": [
            call(randn(shape), x, rois, offset, floats(*x.shape), floats(*offset.shape), **deformable),
            call(randn(shape), x, rois, none, floats(*x.shape), none, **deformable),
        ],
    }


def _layers(call, floats):
    x, masks, grad, scratch = randn(2, 4, 3, 2), rand(2, 18, 6, 4), randn(2, 4, 6, 4), randn(0)
    sizes = {"kernel_size": 3, "group_size": 2, "scale_factor": 2}
    pixels = (tensor([0, 2]), tensor([1, 0]))
    return {
        "carafe_forward": [call(x, masks, floats(*x.shape), scratch, scratch, floats(*grad.shape), **sizes)],
        "carafe_backward": [call(grad, x, masks, *[scratch] * 4, floats(*x.shape), floats(*masks.shape), **sizes)],
        "masked_im2col_forward": [call(x[:1], *pixels, floats(12, 2), kernel_h=3, kernel_w=1, pad_h=1, pad_w=0)],
        "masked_col2im_forward": [call(randn(4, 2), *pixels, floats(1, 4, 3, 2), height=3, width=2, channels=4)],
    }


def _sync_bn(call, floats):
    x, grad = randn(2, 2, 3, 4)
    mean, var, weight, bias = rand(4, 3)
    outputs = (floats(3), floats(3), floats(*x.shape), floats(3), floats(*x.shape))
    return {
        "sync_bn_forward_mean": [call(x, floats(3))],
        "sync_bn_forward_var": [call(x, mean, floats(3))],
        "sync_bn_forward_output": [call(x, mean, var, weight, bias, *outputs, eps=1e-5, momentum=0.25, group_size=2)],
        "sync_bn_backward_param": [call(grad, x, floats(3), floats(3))],
        "sync_bn_backward_data": [call(grad, weight, mean, bias, x, var, floats(*x.shape))],
    }
