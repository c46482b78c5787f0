import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
from driveops.bench import stock
from driveops.ops.attention.samples import attention
from tests.ops.attention.records import RECORDS
from tests.support import assert_close, assert_equal, threads

RECORD, _ = RECORDS


def test_by_hand(device):
    """On a 2×2 map: its centre; a quarter pixel beyond its left edge, level with the top row; and far away."""
    arguments = {
        "value": torch.tensor([1.0, 2.0, 3.0, 4.0]).view(1, 4, 1, 1),
        "spatial_shapes": torch.tensor([[2, 2]]),
        "level_starts": torch.tensor([0]),
        "locations": torch.tensor([[0.5, 0.5], [-0.125, 0.25], [2.0, 0.5]]).view(1, 1, 1, 1, 3, 2),
        "weights": torch.tensor([2.0, 4.0, 8.0]).view(1, 1, 1, 1, 3),
    }
    results = RECORD.run(RECORD.place(arguments, device), restride=torch.ones_like)
    expected = [[6], [1.5, 0.5, 0.5, 0.5], [4, 8, 8, 4, 0, 0], [2.5, 0.25, 0]]
    assert [each.flatten().tolist() for each in results] == expected


sides = st.integers(1, 7)


@given(
    st.tuples(*[st.integers(1, 3)] * 3),
    st.integers(1, 70),
    st.integers(1, 9),
    st.lists(st.tuples(sides, sides), min_size=1, max_size=3),
)
def test_equals_grid_sample(sizes, channels, points, levels):
    arguments = RECORD.place(attention(*sizes, channels, points, levels), "cpu", torch.float64)
    assert_close(RECORD.run(arguments), RECORD.run(arguments, function=stock.deformable_attention))


def test_queries_that_are_sorted_for_large_maps_give_the_same_bits_on_any_threads():
    """Five threads split a head's levels and its queries."""
    arguments = attention(batch=1, queries=600, channels=32, points=5, levels=((70, 60), (9, 8), (4, 3)))
    arguments["locations"][0, :4, :, 0, 0, 0] = torch.tensor([[9.0], [-9], [9], [-9]])
    expected = RECORD.run(RECORD.place(arguments, "cpu", torch.float64), function=stock.deformable_attention)
    arguments["locations"][0, :4, :, 0, 0, 0] = torch.tensor([[torch.nan], [torch.inf], [-torch.inf], [1e20]])
    results = []
    for count in (1, 5):
        with threads(count):
            results.append(RECORD.run(arguments))
    assert_equal(*results)
    assert_close(results[0], [each.float() for each in expected])


def test_any_batch(device):
    arguments = RECORD.place(attention(batch=96, queries=1, points=1), device)
    assert_close(RECORD.run(arguments), RECORD.run(arguments, function=stock.deformable_attention))


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -torch.inf, 1e20])
def test_nothing_crosses_a_dead_sample(wild, device):
    arguments = RECORD.place(attention(), device)
    arguments = {name: each.fill_(wild) if each.is_floating_point() else each for name, each in arguments.items()}
    for run in (RECORD.run, RECORD.expected):
        results = run(arguments, restride=lambda grad: grad.fill_(wild))
        assert_equal(results, [torch.zeros_like(each) for each in results])


def test_an_empty_level_adds_nothing(device):
    arguments = RECORD.place(attention(), device)
    arguments["weights"][:, :, :, 1] = 0
    expected = RECORD.run(arguments)[0]
    arguments["spatial_shapes"][1, 0], arguments["weights"][:, :, :, 1] = 0, torch.nan
    assert_close(RECORD.run(arguments)[0], expected)


class TestModule:
    def test_has_the_state_dict_and_the_start_of_mmcv(self):
        state = driveops.nn.MultiScaleDeformableAttention(
            16, heads=8, levels=3, points=2, value_channels=8
        ).state_dict()
        sizes = {
            "sampling_offsets": (96, 16),
            "attention_weights": (48, 16),
            "value_proj": (8, 16),
            "output_proj": (16, 8),
        }
        shapes = {
            f"{name}.{part}": size[:axes] for name, size in sizes.items() for part, axes in (("weight", 2), ("bias", 1))
        }
        assert {name: each.shape for name, each in state.items()} == shapes
        first_heads = state["sampling_offsets.bias"].view(8, 3, 2, 2)[:3, 2]
        assert_close(first_heads, torch.tensor([[[1.0, 0], [2, 0]], [[1, 1], [2, 2]], [[0, 1], [0, 2]]]))

    @pytest.mark.parametrize(("anchor", "offset"), [([0.25, 0.25], [1.0, 1.0]), ([0.25, 0.25, 0.5, 1.0], [1.0, 1.0])])
    def test_offsets_count_in_pixels_or_in_half_boxes(self, anchor, offset):
        """Either way the sample is at (½, ¾) of a 2×4 map: between the pixels 5 and 6, of which the mask hides one."""
        layer = driveops.nn.MultiScaleDeformableAttention(1, 1, 1, 1).requires_grad_(False)
        layer.value_proj.weight[:], layer.output_proj.weight[:], layer.sampling_offsets.bias[:] = (
            1,
            1,
            torch.tensor(offset),
        )
        value, tables = torch.arange(8.0).view(1, 8, 1), (torch.tensor([[2, 4]]), torch.tensor([0]))
        arguments = (torch.ones(1, 1, 1), value, torch.tensor([[[anchor]]]), *tables)
        assert (layer(*arguments).item(), layer(*arguments, value[..., 0] == 6).item()) == (5.5, 2.5)

    def test_trains_under_autocast(self):
        layer, arguments = driveops.nn.MultiScaleDeformableAttention(8, 2, 2, 3), attention()
        tables = arguments["spatial_shapes"], arguments["level_starts"]
        with torch.autocast("cpu", torch.bfloat16):
            output = layer(torch.randn(2, 5, 8), torch.randn(2, 66, 8), torch.rand(2, 5, 1, 2), *tables)
        output.sum().backward()
        assert all(parameter.grad.abs().sum() > 0 for parameter in layer.parameters())
        with pytest.raises(ValueError, match="reference_points must have one of the shapes"):
            layer(torch.randn(2, 5, 8), torch.randn(2, 66, 8), torch.rand(2, 5, 1, 3), *tables)
