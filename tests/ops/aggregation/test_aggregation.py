import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
from driveops.bench import stock
from driveops.ops.aggregation.samples import aggregation
from tests.ops.aggregation.records import RECORDS
from tests.support import assert_close, assert_equal

(AGGREGATION,) = RECORDS


def test_by_hand(device):
    """(u, v) = (0.375, 0.5) on [[1, 2], [3, 8]] is the pixel (y, x) = (0.5, 0.25)."""
    maps = driveops.flatten_feature_maps([torch.tensor([1.0, 2, 3, 8], device=device).view(1, 1, 1, 2, 2)])
    locations = torch.tensor([0.375, 0.5], device=device).view(1, 1, 1, 1, 2)
    inputs = [each.requires_grad_() for each in (maps[0], locations, torch.full((1,) * 6, 2.0, device=device))]
    output = driveops.deformable_aggregation(*maps, *inputs[1:])
    assert output.item() == 5.5
    gradients = [each.flatten().tolist() for each in torch.autograd.grad(output, inputs)]
    assert gradients == [[0.75, 0.25, 0.75, 0.25], [12, 12], [2.75]]


@given(
    st.tuples(*[st.integers(1, 3)] * 5),
    st.integers(1, 35),
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
)
def test_matches_grid_sample(device, sizes, group_width, levels):
    *sizes, groups = sizes
    arguments = aggregation(*sizes, groups * group_width, groups, levels)
    exact = AGGREGATION.run(AGGREGATION.place(arguments, "cpu", torch.float64), function=stock.deformable_aggregation)
    assert_close(AGGREGATION.run(AGGREGATION.place(arguments, device)), [each.float() for each in exact])


@pytest.mark.parametrize("unseen", [0.0, 1.0, 1e20, -1e20, math.inf, -math.inf, math.nan])
def test_unseen_points_contribute_nothing_whatever_their_weights(unseen, device):
    arguments = aggregation()
    chosen = torch.rand_like(arguments["locations"]) < 0.2
    tame = AGGREGATION.expected(arguments | {"locations": arguments["locations"].masked_fill(chosen, 5)})
    arguments["locations"].masked_fill_(chosen, unseen)
    arguments["weights"][chosen.any(dim=-1)] = math.nan
    assert_equal(AGGREGATION.expected(arguments), tame)
    assert_close(AGGREGATION.run(AGGREGATION.place(arguments, device)), tame)


@pytest.mark.parametrize("training", [True, False])
def test_half_features_with_float_weights_under_autocast(training, device):
    arguments = AGGREGATION.place(aggregation(), device, torch.float16, mixed=True)
    with torch.autocast(device.type, torch.float16), torch.set_grad_enabled(training):
        results = AGGREGATION.run(arguments, wanted=None if training else ())
    assert_close(results, AGGREGATION.expected(arguments)[: len(results)])


def test_flatten_feature_maps():
    levels = [torch.arange(8.0).view(1, 2, 2, 1, 2), 10 + torch.arange(4.0).view(1, 2, 2, 1, 1)]
    features, shapes, starts = driveops.flatten_feature_maps(levels)
    assert features.tolist() == [[[0, 2], [1, 3], [10, 11], [4, 6], [5, 7], [12, 13]]]
    assert (shapes.tolist(), starts.tolist()) == ([[[1, 2], [1, 1]]] * 2, [[0, 2], [3, 5]])
    with pytest.raises(ValueError, match=r"levels\[1\] must have shape"):
        driveops.flatten_feature_maps([levels[0], levels[1][:, :1]])


def test_more_than_2_to_the_31_products():
    """17 × 1024 anchors × 500 points × 256 channels. Every point reads the middle of its batch's one pixel."""
    features = torch.arange(17 * 256.0).view(17, 1, 256)
    locations, weights = torch.full((17, 1024, 500, 1, 2), 0.5), torch.ones(17, 1024, 500, 1, 1, 1)
    output = driveops.deformable_aggregation(
        features, torch.tensor([[[1, 1]]]), torch.tensor([[0]]), locations, weights
    )
    assert_equal(output, (500 * features).expand(-1, 1024, -1))


def test_features_of_more_than_2_to_the_31_elements():
    features = torch.empty(2, 7_342_720, 192, dtype=torch.float16)  # Only the pages that are touched take memory.
    features[:, -1] = torch.randn(2, 192)
    tables = torch.tensor([[[1, 1]]]), torch.tensor([[7_342_719]])
    output = driveops.deformable_aggregation(
        features, *tables, torch.full((2, 1, 1, 1, 2), 0.5), torch.ones(2, *[1] * 5)
    )
    assert_equal(output, features[:, -1:])
