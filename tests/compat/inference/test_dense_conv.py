"""The CPU kernels of the optimized model's dense layers, against torch in f64."""

import pytest
import torch
from torch.nn import functional

from driveops.ops.dense_conv.op import DENSE_CONV, laid_out
from tests.support import assert_close, assert_equal, deterministic, threads

# The input's shape, the outputs, the kernel, the stride, the padding and the dilation.
CASES = {
    "Winograd": ((2, 19, 17, 15), 70, (3, 3), (1, 1), (1, 1), (1, 1)),
    "Winograd, unpadded": ((1, 64, 40, 35), 33, (3, 3), (1, 1), (0, 2), (1, 1)),
    "pointwise": ((2, 600, 9, 7), 300, (1, 1), (1, 1), (0, 0), (1, 1)),
    "pointwise, strided": ((2, 5, 9, 7), 3, (1, 1), (2, 2), (0, 0), (1, 1)),
    "pointwise, padded": ((1, 5, 3, 3), 32, (1, 1), (1, 1), (1, 0), (1, 1)),
    "stem": ((1, 3, 31, 40), 64, (7, 7), (2, 2), (3, 3), (1, 1)),
    "uneven": ((3, 70, 11, 12), 17, (2, 5), (3, 1), (4, 1), (2, 2)),
    "one pixel": ((1, 20, 1, 1), 40, (3, 3), (1, 1), (1, 1), (1, 1)),
    "no images": ((0, 20, 4, 4), 40, (3, 3), (1, 1), (1, 1), (1, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_convolution(name):
    shape, outputs, kernel, *window = CASES[name]
    x, weight, bias = torch.randn(shape), torch.randn(outputs, shape[1], *kernel), torch.randn(outputs)
    expected = functional.conv2d(x.double(), weight.double(), None, *window)
    residual = torch.randn(expected.shape)
    with deterministic():
        plain = DENSE_CONV.call(x, weight, None, None, *window, False, False)
        arguments = (x, laid_out(weight, False), bias, residual, *window, False, True)
        whole = DENSE_CONV.call(*arguments)
    assert_close(plain, expected.float())
    assert_close(whole, (expected + bias[:, None, None] + residual).relu().float())
    for count in (1, 3):
        with threads(count):
            assert_equal(DENSE_CONV.call(*arguments), whole)


@pytest.mark.parametrize(("scale", "outputs"), [(1, 5), (2, 70), (4, 128)])
def test_upsampling(scale, outputs):
    x, weight, bias = torch.randn(2, 9, 5, 7), torch.randn(9, outputs, scale, scale), torch.randn(outputs)
    expected = functional.conv_transpose2d(x.double(), weight.double(), bias.double(), scale).relu()
    for each in (weight, laid_out(weight, True)):
        assert_close(DENSE_CONV.call(x, each, bias, None, (scale, scale), (0, 0), (1, 1), True, True), expected.float())


def test_nan_reaches_its_own_windows_alone():
    x, weight = torch.randn(1, 16, 30, 30), torch.randn(32, 16, 3, 3)
    x[0, 3, 4, 7] = x[0, 0, 29, 0] = torch.nan
    actual = DENSE_CONV.call(x, weight, None, None, (1, 1), (1, 1), (1, 1), False, True)
    assert_close(actual, functional.conv2d(x.double(), weight.double(), padding=1).relu().float())


def test_bad_arguments_are_named():
    x, weight, window = torch.ones(1, 2, 3, 3), torch.ones(4, 2, 3, 3), ((1, 1), (0, 0), (1, 1))
    for arguments, message in (
        ((x[:, :1], weight, None, None, *window, False), r"weight must have shape"),
        ((x[:, :, :2], weight, None, None, *window, False), r"must fit input of shape \(1, 2, 2, 3\)"),
        ((x, weight, torch.ones(3), None, *window, False), "bias must have shape"),
        ((x, weight, None, x, *window, False), "residual must have shape"),
        ((x, weight, None, None, *window, True), "weight must have shape"),
    ):
        with pytest.raises(ValueError, match=message):
            DENSE_CONV.call(*arguments, False)
