"""What holds for the sparse layers of both libraries. Each library's tests inherit it, and supply `library`."""

import copy
import pickle

import numpy as np
import pytest
import torch

from driveops.ops._shared.epilogue import Epilogue
from tests.compat.compiling import assert_compiles
from tests.compat.sparse_inputs import SHAPE, as_spconv2, centred_convolution, sparse_input
from tests.support import assert_close, assert_equal


def down_and_up(library):
    return library.SparseSequential(
        library.SubMConv3d(3, 4, 3, indice_key="first"),
        library.SubMConv3d(4, 4, 3),
        library.SparseConv3d(4, 4, 3, 2, 1, indice_key="down"),
        library.SparseInverseConv3d(4, 2, 3, indice_key="down"),
    )


def without_maps(x):
    return type(x)(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


def step(model, x):
    features = model(x).features
    return [features, *torch.autograd.grad(features.square().sum(), list(model.parameters()))]


class SparseLayerTests:
    @pytest.mark.parametrize(("channels", "outputs", "kernel"), [(4, 16, 3), (3, 3, 3), (3, 5, (3, 1, 1)), (2, 2, 2)])
    def test_weights_of_either_layout_load(self, library, channels, outputs, kernel):
        trained, layer = (library.SparseConv3d(channels, outputs, kernel, 2) for _ in range(2))
        for state in (as_spconv2(trained), trained.state_dict()):
            layer.reset_parameters()
            before = copy.deepcopy(state)
            layer.load_state_dict(state)
            assert_equal([layer.weight, state["weight"]], [trained.weight, before["weight"]])

    @pytest.mark.parametrize(("kernel", "dilation"), [(3, 2), ((1, 3, 3), 1)])
    def test_a_layer_from_spconv_2_keeps_its_taps_when_it_is_saved(self, library, kernel, dilation):
        x = sparse_input(library)
        trained, loaded, reloaded = (library.SubMConv3d(3, 4, kernel, dilation=dilation) for _ in range(3))
        loaded.load_state_dict(as_spconv2(trained, with_versions=False))
        reloaded.load_state_dict(loaded.state_dict())
        for layer in (loaded, reloaded, pickle.loads(pickle.dumps(loaded))):
            assert_close(layer(x).features, centred_convolution(x, trained.weight, trained.bias, dilation))
        loaded.load_state_dict(trained.state_dict())
        assert_equal(loaded(x).features, trained(x).features)

    def test_a_single_tap_from_spconv_2(self, library):
        """With stride 1, spconv 2 reads the weight's memory as (C, Cout). Else the layer is an ordinary one."""
        x, weight = sparse_input(library), torch.randn(4, 1, 1, 1, 3)
        pointwise, strided = library.SubMConv3d(3, 4, 1, bias=False), library.SparseConv3d(3, 4, 1, 2, bias=False)
        for layer in (pointwise, strided):
            layer.load_state_dict({"weight": weight})
        assert_close(pointwise(x).features, x.features @ weight.view(3, 4))
        assert_close(strided(x).dense(), torch.conv3d(x.dense(), weight.movedim(4, 1), stride=2))

    @pytest.mark.parametrize("first_call", ["inference_mode", "grad"])
    def test_maps_outlive_the_mode_that_made_them(self, library, first_call):
        model, x = down_and_up(library), sparse_input(library)
        expected = step(model, without_maps(x))
        if first_call == "inference_mode":
            with torch.inference_mode():
                model(x)
        else:

            def loss(features):
                other = copy.copy(x)
                other.features = features
                return model(other).features.sum()

            torch.func.grad(loss)(x.features)
        assert "first" in x.indice_dict
        for each in (x, pickle.loads(pickle.dumps(x))):
            assert_equal(step(model, each), expected)

    @pytest.mark.parametrize("kernel", [1, 3])
    @torch.no_grad()
    def test_an_epilogue(self, library, kernel):
        x, layer, residual = sparse_input(library), library.SubMConv3d(3, 4, kernel), torch.randn(120, 4)
        expected = (centred_convolution(x, layer.weight, layer.bias) + residual).relu()
        assert_close(layer._forward_with(Epilogue(residual, relu=True), x).features, expected)

    def test_vmap_over_the_features(self, library):
        model, x = down_and_up(library), sparse_input(library)

        def run(features):
            return model(library.SparseConvTensor(features, x.indices, SHAPE, 2)).features

        stacked = torch.randn(2, *x.features.shape)
        assert_close(torch.vmap(run)(stacked), torch.stack([run(each) for each in stacked]))

    def test_compiled(self, library):
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = down_and_up(library)
                self.layers.add(torch.nn.BatchNorm1d(2))

            def forward(self, features, cells):
                return self.layers(library.SparseConvTensor(features, cells, SHAPE, 2)).dense()

        scans = [sparse_input(library, count=count) for count in (120, 70, 95)]
        assert_compiles(Model(), [(x.features, x.indices) for x in scans])

    @pytest.mark.parametrize("convert", [np.array, torch.tensor])
    def test_sizes_of_numpy_and_torch(self, library, convert):
        model, x = down_and_up(library), sparse_input(library)
        other = library.SparseConvTensor(x.features, x.indices, convert(SHAPE), convert(2))
        assert_equal(model[2](model[0](other)).dense(), model[2](model[0](x)).dense())

    def test_editing_cells_leaves_the_maps_alone(self, library):
        x = sparse_input(library)
        cells = x.indices.clone()
        _, _, down, up = down_and_up(library)
        x.features = torch.randn(len(cells), 4)
        coarse = down(x)
        coarse_cells = coarse.indices.clone()
        for tensor in (x, up(coarse), coarse):
            tensor.indices.zero_()
        assert_equal(up(coarse).indices, cells)
        x.indices = cells
        assert_equal(down(x).indices, coarse_cells)

    def test_layers_with_no_key_notice_other_cells(self, library):
        x, layer = sparse_input(library), library.SubMConv3d(3, 3, 3)
        layer(x)
        x.indices.copy_(x.indices.flip(0))
        assert_close(layer(x).features, centred_convolution(x, layer.weight, layer.bias))

    def test_an_inverse_layer_needs_its_map_and_its_rows(self, library):
        _, _, down, up = down_and_up(library)
        x = sparse_input(library, channels=4)
        with pytest.raises(ValueError, match="indice_key must name an earlier layer"):
            up(x)
        coarse = down(x)
        coarse.features = coarse.features[1:]
        with pytest.raises(ValueError, match="features must have the"):
            up(coarse)
