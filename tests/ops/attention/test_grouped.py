import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

import driveops
from driveops.ops.attention.grouped.geometry import measure, with_pitches
from driveops.ops.attention.grouped.packed import split_packed
from driveops.ops.attention.samples import grouped
from tests.compat.compiling import outputs_and_gradients
from tests.ops.attention import oracle
from tests.ops.attention.records import RECORDS
from tests.support import assert_close, assert_equal, deterministic

_, RECORD = RECORDS


def test_by_hand(device):
    """A 1×2 window on a 2×2 map, at a scale of 2. Its upper place samples the map's centre, and far away.

    Its lower one samples ¾ of a pixel beyond the left edge, and ¼ beyond the bottom right pixel both ways.
    """
    arguments = {
        "input": torch.tensor([1.0, 2.0, 3.0, 4.0]).view(1, 2, 2, 1),
        "offset": torch.tensor([[0.25, 0.25], [9, 0], [-0.375, -0.5], [-0.375, 0.125]]).view(1, 2, 1, 1, 2, 2),
        "mask": torch.tensor([2.0, 8.0, 4.0, 16.0]).view(1, 2, 1, 1, 2),
        "kernel_size": (1, 2),
        "offset_scale": 2,
    }
    results = RECORD.run(RECORD.place(arguments, device), restride=torch.ones_like)
    expected = [[5, 37], [1.5, 0.5, 0.5, 9.5], [4, 8, 0, 0, 8, 4, -96, -96], [2.5, 0, 0.25, 2.25]]
    assert [each.flatten().tolist() for each in results] == expected


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    pairs(1, 6),
    st.integers(1, 6),
    st.sampled_from((1, 5, 16, 21, 70)),
    st.tuples(pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2)),
    st.sampled_from((1.0, 0.7, -2.0)),
    st.booleans(),
)
def test_equals_the_oracle(size, groups, channels, window, scale, remove_center):
    kernel_size, _, padding, dilation = window
    axes = zip(size, kernel_size, padding, dilation, strict=True)
    assume(all(side + 2 * pad > spread * (taps - 1) for side, taps, pad, spread in axes))
    assume(kernel_size != (1, 1) or not remove_center)
    arguments = RECORD.place(grouped(2, size, groups, channels, *window, scale, remove_center), "cpu", torch.float64)
    assert_close(RECORD.run(arguments), RECORD.run(arguments, function=oracle.grouped_sample))


def test_without_offsets_it_is_a_depthwise_convolution(device):
    arguments = RECORD.place(grouped(1, (5, 6), 3, 1, (2, 3), (2, 1), (1, 0), (1, 2)), device)
    filters = torch.randn(3, 1, 2, 3, device=device)
    arguments["offset"].zero_()
    arguments["mask"][:] = filters.transpose(2, 3).flatten(1)
    expected = functional.conv2d(
        arguments["input"].movedim(3, 1).double(), filters.double(), None, (2, 1), (1, 0), (1, 2), 3
    )
    assert_close(RECORD.function(**arguments), expected.movedim(1, 3).float())


def test_samples_at_the_pixels_centres_take_the_references_side(device):
    """Every network starts so, with no offsets, and there the derivative by an offset jumps."""
    arguments = RECORD.place(grouped(1), device)
    arguments["offset"].zero_()
    assert_close(RECORD.run(arguments), RECORD.expected(arguments))


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -1e20])
def test_nothing_crosses_a_dead_sample(wild, device):
    arguments = RECORD.place(grouped(1, (2, 2)), device)
    arguments |= {name: arguments[name].fill_(wild) for name in RECORD.differentiable}
    for run in (RECORD.run, RECORD.expected):
        results = run(arguments, restride=lambda grad: grad.fill_(wild))
        assert_equal(results, [torch.zeros_like(each) for each in results])


@pytest.mark.parametrize("channels", [3, 16])
def test_a_nan_stays_in_its_group(channels, device):
    """The CPU kernels keep several groups side by side, and their vectors reach from one into the next."""
    arguments = RECORD.place(grouped(1, (2, 3), 3, channels), device)
    arguments["input"][..., channels : 2 * channels] = torch.nan
    arguments["mask"][..., 1, :] = torch.nan
    results = RECORD.run(arguments)
    assert_close(results, RECORD.expected(arguments))
    assert results[0][..., :channels].isfinite().all()


def test_packed_offsets_and_masks_are_read_where_they_lie(device):
    arguments = RECORD.place(grouped(1, groups=3), device)
    packed = torch.randn(1, 3, 4, 88, device=device)
    packed[..., 81:] = torch.nan
    arguments["offset"], arguments["mask"] = split_packed(packed, groups=3, taps=9)
    sizes, _ = measure(*arguments.values())
    offset, mask, pitches = with_pitches(sizes, arguments["offset"], arguments["mask"])
    assert (offset.data_ptr(), mask.data_ptr()) == (packed.data_ptr(), packed[..., 18:].data_ptr())
    assert pitches == (88, 27, 88, 27)
    copies = dict(zip(("offset", "mask"), oracle.unpack(packed, groups=3, taps=9), strict=True))
    assert_close(RECORD.run(arguments), RECORD.expected(arguments | copies))


def test_f32_coordinates_beside_an_f64_input():
    arguments = RECORD.place(grouped(), "cpu", torch.float64, mixed=True)
    assert_close(RECORD.run(arguments), RECORD.expected(arguments))


@pytest.mark.parametrize("input_dtype", [torch.float32, torch.float16], ids=str)
def test_autocast_takes_half_coordinates_beside_any_input(input_dtype):
    arguments = RECORD.place(RECORD.small(3), "cpu", torch.float16)
    arguments["input"] = arguments["input"].to(input_dtype)
    with torch.autocast("cpu", torch.float16):
        output = RECORD.function(**arguments)
    assert_equal(output, RECORD.function(**arguments | {name: arguments[name].float() for name in RECORD.coordinates}))


class TestModule:
    @pytest.mark.parametrize(
        ("window", "parts"),
        [
            ({}, {}),
            ({"remove_center": True, "offset_scale": 0.5}, {"depthwise_size": 5, "output_bias": False}),
            ({"kernel_size": 2, "dilation": 2}, {"center_feature_scale": True, "projections": False}),
        ],
    )
    def test_follows_its_description(self, window, parts):
        layer = driveops.nn.GroupedSampling(6, 3, **window, **parts).double()
        for parameter in layer.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        state, inputs = dict(layer.named_parameters()), [torch.randn(2, 3, 4, 6).double()]
        expected = outputs_and_gradients(lambda x: oracle.dcnv4_layer(state, x, 3, **window), inputs, state.values())
        assert_close(outputs_and_gradients(layer, inputs, state.values()), expected)

    def test_has_the_state_dict_and_the_start_of_dcnv4(self):
        with deterministic():
            layer = driveops.nn.GroupedSampling(8, 2, depthwise_size=3, center_feature_scale=True, output_bias=False)
        assert [(name, tuple(each.shape), bool(each.any())) for name, each in layer.state_dict().items()] == [
            ("center_feature_scale_proj_weight", (2, 8), False),
            ("center_feature_scale_proj_bias", (2,), False),
            ("offset_mask_dw.weight", (8, 1, 3, 3), True),
            ("offset_mask_dw.bias", (8,), True),
            ("offset_mask.weight", (56, 8), False),
            ("offset_mask.bias", (56,), False),
            ("value_proj.weight", (8, 8), True),
            ("value_proj.bias", (8,), False),
            ("output_proj.weight", (8, 8), True),
        ]

    @pytest.mark.parametrize("projections", [True, False])
    def test_a_new_one_learns_under_autocast(self, projections):
        layer = driveops.nn.GroupedSampling(8, 2, center_feature_scale=True, projections=projections)
        with torch.autocast("cpu", torch.float16):
            output = layer(torch.randn(2, 3, 4, 8))
        output.sum().backward()
        assert layer.offset_mask.weight.grad.any()
        assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"groups": 3}, "groups must divide the 64 channels"),
            ({"kernel_size": (3, 2)}, "kernel_size must span an odd number"),
            ({"depthwise_size": 4}, "depthwise_size must span an odd number"),
            ({"channels": 4}, r"input must have shape \(N, H, W, channels\)"),
        ],
    )
    def test_bad_arguments_are_named(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            driveops.nn.GroupedSampling(**arguments)(torch.ones(1, 2, 2, 64))
