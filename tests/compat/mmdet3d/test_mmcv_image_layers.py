"""The layers that only mmdetection's models use, through mmcv's own wrappers and against dense torch."""

import pytest
import torch
from mmcv import ops
from mmcv.utils import collect_env
from torch import distributed, tensor
from torch.autograd import gradcheck
from torch.nn import functional

import driveops
from tests.compat.compiling import outputs_and_gradients
from tests.support import assert_close, assert_equal, threads


def unfolded_carafe(features, masks, kernel_size, groups, scale):
    batch, _, height, width = features.shape
    windows = functional.unfold(features, kernel_size, padding=kernel_size // 2).unflatten(2, (height, width))
    windows = windows.repeat_interleave(scale, dim=2).repeat_interleave(scale, dim=3)
    shape = (batch, groups, -1, kernel_size**2, *masks.shape[2:])
    return (windows.view(shape) * masks.view(shape)).sum(dim=3).flatten(1, 2)


@pytest.mark.parametrize("carafe", [ops.carafe, ops.carafe_naive], ids=["fused", "naive"])
@pytest.mark.parametrize("sizes", [(5, 1, 2), (3, 2, 3), (1, 4, 1)])
def test_carafe(carafe, sizes):
    kernel_size, groups, scale = sizes
    inputs = (torch.randn(2, 4, 3, 6), torch.rand(2, groups * kernel_size**2, 3 * scale, 6 * scale))
    assert_close(
        outputs_and_gradients(lambda *tensors: carafe(*tensors, *sizes), inputs, []),
        outputs_and_gradients(lambda *tensors: unfolded_carafe(*tensors, *sizes), inputs, []),
    )


def test_carafe_of_no_images():
    inputs = (torch.randn(0, 4, 3, 6), torch.rand(0, 9, 6, 12))
    found = outputs_and_gradients(ops.CARAFE(3, 1, 2), inputs, [])
    assert [each.shape for each in found] == [(0, 4, 6, 12), *(each.shape for each in inputs)]


@pytest.mark.parametrize(("kernel_size", "padding"), [(1, 0), (3, 1), ((1, 5), (0, 2)), (3, 0)])
def test_masked_convolution(kernel_size, padding):
    layer, x, mask = ops.MaskedConv2d(3, 4, kernel_size, padding=padding), torch.randn(1, 3, 6, 7), torch.randn(1, 6, 7)
    dense = layer(x)
    assert_close(layer(x, mask), dense * (mask > 0)[:, : dense.shape[2], : dense.shape[3]])


def test_soft_nms_and_nms_match():
    boxes, scores = tensor([[0, 0, 4, 1], [0, 0, 2, 1], [5, 5, 6, 6.0]]), tensor([0.5, 0.75, 0.375])
    dets, kept = ops.soft_nms(boxes, scores)
    assert_equal([dets[:, :4], dets[:, 4], kept], [boxes[[1, 2, 0]], tensor([0.75, 0.375, 0.25]), tensor([1, 2, 0])])
    groups = ops.nms_match(torch.cat((boxes, scores[:, None]), dim=1).numpy(), 0.5)
    assert [each.tolist() for each in groups] == [[1, 0], [2]]


def test_roi_pooling_gradients():
    x = torch.randn(2, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    offset = torch.randn(2, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    rois = tensor([[1, 0.3, 1.1, 9.2, 7.4], [0, 2.2, -1.3, 12.1, 6.6]], dtype=torch.float64)
    assert gradcheck(lambda x: ops.RoIPool((2, 3), 0.5)(x, rois), [x], fast_mode=True)
    assert gradcheck(lambda x: ops.DeformRoIPool((2, 3), 0.5)(x, rois), [x], fast_mode=True)
    assert gradcheck(lambda x, offset: ops.DeformRoIPool((2, 3), 0.5)(x, rois, offset), [x, offset], fast_mode=True)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("options", [{}, {"stats_mode": "N"}, {"momentum": None}, {"track_running_stats": False}])
def test_sync_bn_is_batch_norm_over_all_ranks(ranks, options, monkeypatch):
    """The other ranks are made up, and have this one's batch."""
    monkeypatch.setattr(distributed, "get_world_size", lambda group: ranks)
    monkeypatch.setattr(distributed, "all_reduce", lambda values, group: values.mul_(ranks))
    layer = ops.SyncBatchNorm(3, **options)
    torch.nn.init.normal_(layer.bias)
    plain = torch.nn.BatchNorm2d(3, **{key: value for key, value in options.items() if key != "stats_mode"})
    plain.load_state_dict(layer.state_dict())
    for _ in range(2):
        x = 2 * torch.randn(2, 3, 4, 5) + 1
        found = outputs_and_gradients(layer, [x], list(layer.parameters()))
        output, grad_x, *grads = outputs_and_gradients(plain, [x.repeat(ranks, 1, 1, 1)], list(plain.parameters()))
        assert_close(found, [output[:2], grad_x[:2], *(each / ranks for each in grads)])
        assert_close(list(layer.buffers()), list(plain.buffers()))


def test_sync_bn_of_no_rois(monkeypatch):
    monkeypatch.setattr(distributed, "get_world_size", lambda group: 1)
    layer = ops.SyncBatchNorm(3)
    output, _, grad_weight = outputs_and_gradients(layer, [torch.zeros(0, 3, 4, 5)], [layer.weight])
    assert output.shape == (0, 3, 4, 5)
    assert_equal([grad_weight, layer.running_mean, layer.running_var], [torch.zeros(3), torch.zeros(3), torch.ones(3)])


@pytest.mark.parametrize("channels", [1, 5])
def test_the_same_bits_for_any_thread_count(channels, monkeypatch):
    monkeypatch.setattr(distributed, "get_world_size", lambda group: 1)
    inputs, norm = (torch.randn(2, channels, 130, 141), torch.rand(2, 9, 260, 282)), ops.SyncBatchNorm(channels)
    grad, results = torch.randn(2, channels, 260, 282), []
    for count in (1, 3):
        with threads(count):
            output = norm(ops.carafe(*(each.requires_grad_() for each in inputs), 3, 1, 2))
            results.append([output, *torch.autograd.grad(output, inputs, grad)])
    assert_equal(*results)


def test_a_negative_class_is_background_to_the_focal_loss():
    from mmdet.models.losses import FocalLoss

    logits = torch.randn(3, 4)
    assert_equal(FocalLoss()(logits, tensor([1, -1, 0])), FocalLoss()(logits, tensor([1, 4, 0])))


def test_collect_env():
    found = collect_env()
    assert found["MMCV Compiler"] == f"driveops {driveops.__version__}"
    assert found["MMCV CUDA Compiler"] == (torch.version.cuda or torch.version.hip or "not available")
