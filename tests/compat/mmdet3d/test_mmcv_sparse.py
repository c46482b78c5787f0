"""mmcv's sparse layers. For keys the oracle is mmcv's own `forward`, which runs over our extension."""

import itertools
import warnings

import pytest
import torch
from mmcv import ops
from mmdet3d.models.backbones.cylinder3d import Asymm3DSpconv
from mmengine.runner import load_checkpoint

from tests.compat.mmdet3d.detectors import build
from tests.compat.sparse_inputs import as_spconv2, sparse_input
from tests.compat.sparse_layers import SparseLayerTests, step, without_maps
from tests.support import assert_close, assert_equal


class TestLayers(SparseLayerTests):
    @pytest.fixture
    def library(self):
        return ops


def subm(kernel, **options):
    return ops.SubMConv3d(3, 3, kernel, indice_key="same", **options)


def regular(kernel, stride, padding):
    return ops.SparseConv3d(3, 3, kernel, stride, padding, indice_key="same")


def inverse(kernel):
    return ops.SparseInverseConv3d(3, 3, kernel, indice_key="same")


SHARING = {
    "other axes": lambda: [subm((1, 3, 3)), subm((3, 1, 3)), subm((3, 1, 3))],
    "more taps": lambda: [subm((1, 3, 3)), subm(3)],
    "other dilation": lambda: [subm(3, dilation=2), subm(3)],
    "regular after submanifold": lambda: [subm(3), regular(3, 1, 1)],
    "submanifold after regular": lambda: [regular(3, 1, 1), subm(3)],
    "regular twice": lambda: [regular(3, 1, 1), regular(3, 1, 1), inverse(3)],
}


@pytest.mark.parametrize("name", SHARING)
def test_layers_trust_their_key(name, unpatch):
    model, x = ops.SparseSequential(*SHARING[name]()), sparse_input(ops)
    with pytest.warns(UserWarning, match="indice_key 'same'") as caught:
        output, values = model(without_maps(x)), step(model, without_maps(x))
    assert len(caught) == 1
    unpatch()
    expected = model(without_maps(x))
    assert output.spatial_shape == expected.spatial_shape
    assert_close([output.indices, *values], [expected.indices, *step(model, without_maps(x))])


def test_an_inverse_layer_needs_only_as_many_taps(unpatch):
    model, x = ops.SparseSequential(regular((1, 3, 3), 2, 1), inverse((3, 3, 1))), sparse_input(ops)
    values = step(model, without_maps(x))
    unpatch()
    assert_close(values, step(model, without_maps(x)))


def test_cylinder3d(unpatch):
    model = Asymm3DSpconv([32, 32, 8], 3, base_channels=2).eval()
    cells = torch.ones(1, 32, 32, 8).nonzero()[torch.randperm(8192)[:2000]].int()
    features = torch.randn(2000, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        output = model(features, cells, 1).features
    assert sum("indice_key" in str(each.message) for each in caught) == 1
    unpatch()
    assert_close(output, model(features, cells, 1).features)


@pytest.mark.parametrize(("size", "dilation"), [(3, 2), (3, 3), (5, 2), (2, 1)])
def test_the_taps_of_a_submanifold_layer(size, dilation):
    """They start ⌊k/2⌋ cells back, and the one with the most pairs reads each row itself."""
    x, layer = sparse_input(ops), ops.SubMConv3d(3, 2, size, dilation=dilation, bias=False)
    rows = {tuple(cell): row for row, cell in enumerate(x.indices.tolist())}
    pairs = []
    for tap in itertools.product(range(size), repeat=3):
        read = x.indices + torch.tensor([0, *[step * dilation - size // 2 for step in tap]])
        pairs.append([(site, rows[cell]) for site, cell in enumerate(map(tuple, read.tolist())) if cell in rows])
    counts = [len(each) for each in pairs]
    pairs[counts.index(max(counts))] = [(row, row) for row in rows.values()]
    expected = torch.zeros(len(rows), 2)
    for tap_pairs, matrix in zip(pairs, layer.weight.flatten(0, 2), strict=True):
        for site, row in tap_pairs:
            expected[site] += x.features[row] @ matrix
    assert_close(layer(x).features, expected)


@pytest.mark.parametrize("with_versions", [True, False])
def test_a_checkpoint_of_spconv_2_loads_into_second(with_versions, tmp_path):
    trained, model = build("SECOND"), build("SECOND")
    state = as_spconv2(trained, with_versions)
    assert state["middle_encoder.conv_input.0.weight"].shape == (16, 3, 3, 3, 4)
    torch.save({"state_dict": state}, tmp_path / "second.pth")
    for load in (
        lambda: model.load_state_dict(state),
        lambda: load_checkpoint(model, str(tmp_path / "second.pth"), strict=True),
    ):
        for parameter in model.parameters():
            torch.nn.init.zeros_(parameter)
        load()
        assert_equal(list(model.parameters()), list(trained.parameters()))
