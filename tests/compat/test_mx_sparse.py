"""mx_driving's sparse layers, against its rules for pairing cells written out in plain Python."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from tests.compat.sparse_inputs import SHAPE, centred_convolution, rows_of, sparse_input
from tests.compat.sparse_layers import SparseLayerTests, down_and_up
from tests.support import assert_close, assert_equal


class TestLayers(SparseLayerTests):
    @pytest.fixture
    def library(self, mx):
        return mx


def neighbours(cells, kernel):
    """For each tap, each site's row or None. The cells lie in a flat grid, all shifted by half the first side."""
    sides = [size + 2 * (taps // 2) for size, taps in zip(SHAPE, kernel, strict=True)]
    steps = np.array([np.prod(sides), sides[1] * sides[2], sides[2], 1])
    places = cells.numpy() @ steps
    rows = {place + kernel[0] // 2 * steps[1:].sum(): row for row, place in enumerate(places)}
    return [[rows.get(place + steps[1:] @ tap) for place in places] for tap in itertools.product(*map(range, kernel))]


def by_pairs(features, layer, found):
    weight = layer.weight.flatten(0, 2)
    output = features @ weight[len(weight) // 2] + layer.bias
    for tap in range(len(weight) // 2 + 1, len(weight)):
        for site, row in enumerate(found[tap]):
            if row is not None:
                output[site] += features[row] @ weight[tap]
                output[row] += features[site] @ weight[-1 - tap]
    return output


@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 3), (3, 1, 3), (3, 1, 1), (2, 2, 2), (1, 1, 1)])
def test_the_taps_of_a_submanifold_layer(mx, kernel):
    x, layer = sparse_input(mx, count=300), mx.SubMConv3d(3, 2, kernel, dilation=2)
    assert_close(layer(x).features, by_pairs(x.features, layer, neighbours(x.indices, kernel)))


@pytest.mark.parametrize("size", [3, 5])
def test_odd_cubes_are_ordinary_convolutions(mx, size):
    x, layer = sparse_input(mx), mx.SubMConv3d(3, 2, size)
    assert_close(layer(x).features, centred_convolution(x, layer.weight, layer.bias))


def test_a_dilation_only_shrinks_the_output(mx):
    x, layer = sparse_input(mx), mx.SparseConv3d(3, 2, 3, 1, 1, dilation=2, bias=False)
    output = layer(x)
    assert_close(
        output.dense(), torch.conv3d(x.dense(), layer.weight.permute(4, 3, 0, 1, 2), padding=1)[..., :3, :4, :5]
    )


@pytest.mark.parametrize(("first", "second"), [((1, 3, 3), (3, 1, 3)), ((5, 5, 5), (3, 3, 3))])
def test_a_submanifold_layer_trusts_its_key(mx, first, second):
    x, layer = sparse_input(mx), mx.SubMConv3d(3, 2, second, indice_key="same")
    mx.SubMConv3d(3, 2, first, indice_key="same")(x)
    with pytest.warns(UserWarning, match="indice_key 'same'") as caught:
        outputs = [layer(x).features for _ in range(2)]
    assert len(caught) == 1
    assert_close(outputs, [by_pairs(x.features, layer, neighbours(x.indices, first))] * 2)


def test_a_key_that_would_be_read_past_its_end_is_not_trusted(mx):
    x, layer = sparse_input(mx), mx.SubMConv3d(3, 2, 5, indice_key="same")
    mx.SubMConv3d(3, 2, 3, indice_key="same")(x)
    assert_close(layer(x).features, centred_convolution(x, layer.weight, layer.bias))


def test_a_strided_layer_never_reads_its_key(mx):
    x, layer = sparse_input(mx), mx.SparseConv3d(3, 2, 3, 2, indice_key="same")
    mx.SparseConv3d(3, 2, 3, 1, indice_key="same")(x)
    output = layer(x)
    dense = torch.conv3d(x.dense(), layer.weight.permute(4, 3, 0, 1, 2), layer.bias, stride=2)
    assert_close(output.features, rows_of(dense, output.indices))


def test_keys_only_travel_forward(mx):
    x = sparse_input(mx)
    assert "down" in down_and_up(mx)(x).indice_dict
    assert list(x.indice_dict) == ["first"]


def test_a_sequence_with_a_norm(mx):
    x = sparse_input(mx)
    net = mx.SparseSequential(
        mx.SparseConv3d(3, 4, 3, 2, indice_key="down"),
        nn.BatchNorm1d(4),
        up=mx.SparseInverseConv3d(4, 2, 3, indice_key="down"),
    )
    net(x).features.square().sum().backward()
    assert all(parameter.grad is not None for parameter in net.parameters())
    output = net.eval()(x)
    assert_equal(output.indices, x.indices)
    assert (len(net.fused()), list(net.sparity_dict)) == (2, ["0", "up"])
    assert_close(net.fused()(x).features, output.features)
    by_batch = type(net)(net[0], nn.BatchNorm1d(net[0].out_channels, track_running_stats=False))
    assert len(by_batch.fused()) == 2
