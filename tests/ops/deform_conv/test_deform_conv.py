import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import driveops
from driveops.ops.deform_conv.samples import LOPSIDED, convolution
from tests.ops.deform_conv.records import RECORDS
from tests.support import assert_close, assert_equal

CONVOLUTION = RECORDS[0]


def test_by_hand(device):
    """One tap at (0.5, 0.25) of [[1, 2], [3, 8]]: the rows give 1.25 and 4.25, and the columns 2 and 5."""
    arguments = {
        "input": torch.tensor([[[[1.0, 2.0], [3.0, 8.0]]]]),
        "offset": torch.tensor([0.5, 0.25]).view(1, 2, 1, 1),
        "weight": torch.full((1, 1, 1, 1), 4.0),
        "bias": torch.tensor([10.0]),
        "mask": torch.full((1, 1, 1, 1), 0.5),
    }
    arguments = CONVOLUTION.with_grad(CONVOLUTION.place(arguments, device))
    output = driveops.deform_conv2d(**arguments, stride=2)
    assert output.item() == 15.5
    gradients = [each.flatten().tolist() for each in torch.autograd.grad(output, list(arguments.values()))]
    assert gradients == [[0.75, 0.25, 0.75, 0.25], [6, 6], [1.375], [1], [11]]


@given(st.data())
def test_matches_torchvision(device, data):
    torchvision = pytest.importorskip("torchvision")

    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    (groups, offset_groups), (batch, width), (top, left) = pair(1, 3), pair(1, 3), pair(0, 2)
    arguments = convolution(
        (batch, math.lcm(groups, offset_groups) * width, *pair(5, 9)),
        groups * data.draw(st.integers(1, 4)),
        groups,
        kernel=pair(1, 3),
        stride=pair(1, 3),
        padding=(top, top, left, left),
        dilation=pair(1, 2),
        offset_groups=offset_groups,
    ) | {"padding": (top, left)}
    expected = CONVOLUTION.run(arguments, function=torchvision.ops.deform_conv2d)
    assert_close(CONVOLUTION.run(CONVOLUTION.place(arguments, device)), expected)


def test_without_offsets_it_is_a_convolution_for_any_batch(device):
    arguments = convolution((80, 4, 5, 4), 6, groups=2, masked=False, **LOPSIDED)
    padded = functional.pad(arguments["input"], (3, 1, 0, 2))
    expected = functional.conv2d(padded, arguments["weight"], arguments["bias"], (2, 1), 0, (1, 2), 2)
    arguments["offset"].zero_()
    assert_close(driveops.deform_conv2d(**CONVOLUTION.place(arguments, device)), expected)


def test_a_convolution_of_the_unfolded_taps_is_the_same(device):
    arguments = CONVOLUTION.place(convolution((2, 6, 7, 6), 4, offset_groups=2, **LOPSIDED), device)
    expected = driveops.deform_conv2d(**arguments)
    weight, bias = arguments.pop("weight"), arguments.pop("bias")
    unfolded = driveops.deform_unfold(kernel_size=(2, 3), **arguments)
    assert_close(functional.conv2d(unfolded.cpu(), weight.cpu(), bias.cpu(), stride=(2, 3)), expected)


def test_a_tap_at_minus_one_has_no_offset_gradient(device):
    offset = torch.zeros(1, 18, 2, 2, device=device, requires_grad=True)
    ones = torch.ones(1, 1, 3, 3, device=device)
    output = driveops.deform_conv2d(ones[..., :2, :2], offset, ones, padding=1)
    assert output.flatten().tolist() == [4] * 4
    output.sum().backward()
    assert offset.grad[0, :, 0, 0].view(9, 2)[[0, 1, 2, 3, 6]].count_nonzero() == 0


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("wild", [1e20, -1e20, math.inf, -math.inf, math.nan, 2.0**31, 2.0**63])
def test_wild_offsets_contribute_nothing(wild, groups, device):
    arguments = convolution((1, 4, 4, 5), 4, groups)
    chosen = torch.rand_like(arguments["offset"]) < 0.2
    tame = CONVOLUTION.expected(arguments | {"offset": arguments["offset"].masked_fill(chosen, 100)})
    arguments["offset"].masked_fill_(chosen, wild)
    assert_equal(CONVOLUTION.expected(arguments), tame)
    assert_close(CONVOLUTION.run(CONVOLUTION.place(arguments, device)), tame)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_nan_pixel_spoils_only_what_samples_it(groups, device):
    arguments = CONVOLUTION.place(convolution((1, 2, 8, 8), 2, groups), device)
    arguments["input"][0, 0, 0, 0] = math.nan
    results = CONVOLUTION.run(arguments, wanted=("input", "offset", "mask"))
    assert 0 < results[0].isnan().float().mean() < 0.3
    assert_close(results, CONVOLUTION.expected(arguments, wanted=("input", "offset", "mask")))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_keeps_the_memory_format(layout, device):
    arguments = CONVOLUTION.place(convolution((2, 4, 5, 5), 3), device)
    output, grad_input = CONVOLUTION.run(
        arguments | {"input": arguments["input"].contiguous(memory_format=layout)}, wanted=("input",)
    )
    assert output.is_contiguous(memory_format=layout)
    assert grad_input.is_contiguous(memory_format=layout)


def test_split_offset_mask():
    offset, mask = driveops.split_offset_mask(torch.tensor([10.0, 11, 20, 21, 30, 31]).view(1, 6, 1, 1))
    assert (offset.flatten().tolist(), mask.flatten().tolist()) == ([20, 10, 21, 11], [30, 31])
    with pytest.raises(ValueError, match="packed must have shape"):
        driveops.split_offset_mask(torch.ones(1, 4, 1, 1))
