"""bf16 convolutions, whose factors some processors multiply two steps at a time."""

import math

import pytest
import torch
import torch.nn.functional as F

import driveops
from tests.support import assert_equal, threads

CHANNELS = [(6, 10), (5, 8), (8, 7), (66, 70)]  # Even and odd depths, each way, and more than one panel.


def whole_numbers(*shape):
    """Their products and sums are exact in f32, so the right result has one rounding, whatever the order."""
    return torch.randint(-3, 4, shape).double()


def results(function, tensors, grad, dtype):
    leaves = [tensor.to(dtype).requires_grad_() for tensor in tensors]
    output = function(*leaves)
    return [each.bfloat16() for each in (output, *torch.autograd.grad(output, leaves, grad.to(dtype)))]


def undeformed(image, weight):
    return driveops.deform_conv2d(image, image.new_zeros(len(image), 18, *image.shape[2:]), weight, padding=1)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(("channels", "outputs"), CHANNELS)
def test_deformable_convolution_is_exact(channels, outputs, thread_count):
    tensors = whole_numbers(1, channels, 15, 17), whole_numbers(outputs, channels, 3, 3)  # An odd number of pixels.
    grad = whole_numbers(1, outputs, 15, 17)
    expected = results(lambda image, weight: F.conv2d(image, weight, padding=1), tensors, grad, torch.float64)
    with threads(thread_count):
        assert_equal(results(undeformed, tensors, grad, torch.bfloat16), expected)


@pytest.mark.parametrize(("channels", "outputs"), CHANNELS)
def test_sparse_convolution_is_exact(channels, outputs):
    rows, taps = 301, 5
    table = torch.stack([torch.randperm(rows) for _ in range(taps)], dim=1).int()
    table[torch.rand(rows, taps) < 0.4] = -1
    tensors = whole_numbers(rows, channels), whole_numbers(taps, channels, outputs)
    grad = whole_numbers(rows, outputs)

    def by_hand(features, weight):
        return torch.einsum("nkc,kco->no", F.pad(features, (0, 0, 0, 1))[table], weight)

    def ours(features, weight):
        return torch.ops.driveops.sparse_conv(features, weight, None, table)

    assert_equal(results(ours, tensors, grad, torch.bfloat16), results(by_hand, tensors, grad, torch.float64))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("channel", [2, 3])
def test_a_value_that_is_not_finite_stays_in_its_row_and_channel(value, channel):
    features = torch.ones(3, 4, dtype=torch.bfloat16)
    features[2, channel] = value
    weight = torch.ones(1, 4, 2, dtype=torch.bfloat16, requires_grad=True)
    output = torch.ops.driveops.sparse_conv(features, weight, None, torch.arange(3).int()[:, None])
    output.sum().backward()
    assert_equal(output, features.sum(1, keepdim=True).expand(3, 2))
    assert_equal(weight.grad[0], features.sum(0)[:, None].expand(4, 2))
