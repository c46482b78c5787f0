"""spconv's layers against plain loops over cells and taps."""

import itertools

import pytest
import torch

from driveops.ops._shared.epilogue import Epilogue
from tests.compat.sparse_inputs import centred_convolution
from tests.compat.spconv2.inputs import SHAPES, random_input, u_net
from tests.support import assert_close

in_any_axes = pytest.mark.parametrize("axes", [1, 2, 3])


def each_tap(layer):
    return itertools.product(*map(range, layer.kernel_size))


def under_tap(layer, cell, tap):
    """The cell of the finer grid that a tap of one on the coarser grid lies on."""
    axes = zip(cell[1:], tap, layer.stride, layer.padding, layer.dilation, strict=True)
    return cell[0], *[at * step - margin + number * spacing for at, number, step, margin, spacing in axes]


def cells_of(x):
    return list(map(tuple, x.indices.tolist()))


def pairs(layer, fine, coarse):
    """The (fine row, coarse row, tap) that the layer's window joins, from two lists of cells."""
    return [
        (row, site, tap)
        for site, cell in enumerate(coarse)
        for tap in each_tap(layer)
        for row, other in enumerate(fine)
        if other == under_tap(layer, cell, tap)
    ]


def every_cell(shape):
    return list(itertools.product(range(2), *map(range, shape)))


def summed(layer, x, terms, rows):
    """From (input row, output row, tap) terms."""
    totals = [layer.bias] * rows
    for source, target, tap in terms:
        totals[target] = totals[target] + layer.weight[(slice(None), *tap)] @ x.features[source]
    return torch.stack(totals)


def assert_same_with_gradients(result, expected, x, layer):
    leaves = [x.features, *layer.parameters()]
    grad = torch.randn_like(expected)
    found = [(each, *torch.autograd.grad(each, leaves, grad, retain_graph=True)) for each in (result, expected)]
    assert_close(*found)


@in_any_axes
@pytest.mark.parametrize("repeats", [0, 8])
def test_submanifold(spconv, axes, repeats):
    """A row reads itself at the centre, and the first row of any other cell."""
    x = random_input(spconv, axes, repeats=repeats)
    layer = getattr(spconv, f"SubMConv{axes}d")(3, 2, (3, 5, 1)[:axes], stride=2, padding=7, dilation=(2, 1, 1)[:axes])
    cells = cells_of(x)
    terms = []
    for (site, cell), tap in itertools.product(enumerate(cells), each_tap(layer)):
        steps = zip(cell[1:], tap, layer.kernel_size, layer.dilation, strict=True)
        other = (cell[0], *[at + (number - taps // 2) * spacing for at, number, taps, spacing in steps])
        if other in cells:
            terms.append((site if other == cell else cells.index(other), site, tap))
    for _ in range(2):  # The second time, the map is known.
        output = layer(x)
        assert output.indices is x.indices
        assert_same_with_gradients(output.features, summed(layer, x, terms, len(cells)), x, layer)


@in_any_axes
@pytest.mark.parametrize("repeats", [0, 8])
def test_regular_and_inverse(spconv, axes, repeats):
    x = random_input(spconv, axes, repeats=repeats)
    kernel = (3, 2, 1)[:axes]
    down = getattr(spconv, f"SparseConv{axes}d")(3, 2, kernel, 2, (1, 0, 0)[:axes], (1, 2, 1)[:axes], indice_key="key")
    coarse = down(x)
    assert coarse.spatial_shape == {1: [12], 2: [4, 4], 3: [3, 2, 4]}[axes]
    everywhere = every_cell(coarse.spatial_shape)
    assert cells_of(coarse) == sorted({everywhere[site] for _, site, _ in pairs(down, cells_of(x), everywhere)})
    joined = pairs(down, cells_of(x), cells_of(coarse))
    assert_same_with_gradients(coarse.features, summed(down, x, joined, len(coarse.indices)), x, down)

    up = getattr(spconv, f"SparseInverseConv{axes}d")(2, 4, kernel, "key")
    fine = up(coarse)
    assert (cells_of(fine), fine.spatial_shape) == (cells_of(x), SHAPES[axes])
    backwards = [(site, row, tap) for row, site, tap in joined]
    assert_same_with_gradients(fine.features, summed(up, coarse, backwards, len(x.indices)), coarse, up)


@pytest.mark.parametrize(("axes", "dilation"), [(1, 1), (1, 30), (2, 2), (3, 1)])
def test_transposed(spconv, axes, dilation):
    x = random_input(spconv, axes, count=5)
    layer = getattr(spconv, f"SparseConvTranspose{axes}d")(3, 2, (3, 2, 2)[:axes], 2, 1, dilation)
    output = layer(x)
    assert output.spatial_shape == {1: [45], 2: [13, 16], 3: [9, 10, 12]}[axes]
    reached = {under_tap(layer, cell, tap) for cell in cells_of(x) for tap in each_tap(layer)}
    assert cells_of(output) == sorted(reached & set(every_cell(output.spatial_shape)))
    terms = [(site, row, tap) for row, site, tap in pairs(layer, cells_of(output), cells_of(x))]
    assert_same_with_gradients(output.features, summed(layer, x, terms, len(output.indices)), x, layer)


@pytest.mark.parametrize("kind", ["SubMConv2d", "SparseConv2d", "SparseConvTranspose2d", "SparseInverseConv2d"])
def test_a_pointwise_layer_reads_its_weight_without_transposing_it(spconv, kind):
    layer = getattr(spconv, kind)(2, 3, 1, indice_key="unused")
    layer.load_state_dict({"weight": torch.arange(6.0).view(3, 1, 1, 2), "bias": torch.tensor([100.0, 0, 0])})
    x = spconv.SparseConvTensor(torch.tensor([[1.0, 10.0]]), torch.zeros(1, 3).int(), [4, 4], 1)
    output = layer(x)
    assert (output.features.tolist(), output.indice_dict) == ([[130, 41, 52]], {})
    assert output.indices is x.indices


def line(spconv, values, positions):
    indices = torch.tensor([[0, at] for at in positions], dtype=torch.int32)
    return spconv.SparseConvTensor(torch.tensor(values)[:, None].requires_grad_(), indices, [8], 1)


def test_a_maximum_is_at_least_zero_and_all_that_attain_it_get_its_gradient(spconv):
    x = line(spconv, [3.0, 3.0, -1.0, 0.0, -2.0, 5.0, 1.0], [0, 1, 2, 3, 4, 6, 7])
    output = spconv.SparseMaxPool1d(2)(x).features.flatten()
    output.backward(torch.tensor([1.0, 2, 3, 4]))
    assert (output.tolist(), x.features.grad.flatten().tolist()) == ([3, 0, 0, 5], [1, 1, 0, 2, 0, 4, 0])


def test_a_mean_counts_the_active_cells(spconv):
    x = line(spconv, [3.0, 5.0, -1.0], [0, 1, 7])
    output = spconv.SparseAvgPool1d(2)(x).features.flatten()
    output.backward(torch.tensor([1.0, 2]))
    assert (output.tolist(), x.features.grad.flatten().tolist()) == ([4, -1], [0.5, 0.5, 2])


def test_pooling_first_pools_the_rows_of_one_cell(spconv):
    x = line(spconv, [2.0, 6.0, 1.0], [0, 0, 1])
    assert (spconv.SparseMaxPool1d(2)(x).features.item(), spconv.SparseAvgPool1d(2)(x).features.item()) == (6, 2.5)


def test_global_pooling(spconv):
    x = random_input(spconv)
    scans = [x.features[x.indices[:, 0] == scan] for scan in range(2)]
    assert_close(spconv.SparseGlobalMaxPool()(x), torch.stack([rows.amax(dim=0) for rows in scans]))
    assert_close(spconv.SparseGlobalAvgPool()(x), torch.stack([rows.mean(dim=0) for rows in scans]))


@pytest.mark.parametrize("kernel", [1, 3])
def test_an_added_input_and_an_activation(spconv, kernel):
    from cumm.tensorview import gemm

    x = random_input(spconv)
    plain = spconv.SubMConv3d(3, 3, kernel)
    assert_close(plain(x, x).features, plain(x).features + x.features)
    activations = {"ReLU": torch.relu, "Sigmoid": torch.sigmoid, "LeakyReLU": torch.nn.LeakyReLU(0.25)}
    for name, activation in activations.items():
        fused = spconv.conv.SparseConvolution(
            3, 3, 3, kernel, subm=True, act_type=gemm.Activation[name], act_alpha=0.25
        )
        fused.load_state_dict(plain.state_dict())
        assert_close(fused(x, x).features, activation(plain(x, x).features))


def test_the_state(spconv):
    layer = spconv.SparseConv2d(40, 50, (3, 2), record_voxel_count=True)
    shapes = {name: tuple(value.shape) for name, value in layer.state_dict().items()}
    assert shapes == {"weight": (50, 3, 2, 40), "bias": (50,), "max_num_voxels_during_training": (1,)}
    assert 0.99 < layer.weight.abs().max() * 240**0.5 <= 1
    rows = [len(layer(random_input(spconv, 2, count, channels=40)).indices) for count in (5, 30, 2)]
    assert layer.get_max_num_voxels().tolist() == [max(rows)]
    layer.load_state_dict(dict(layer.named_parameters()))
    assert layer.get_max_num_voxels().tolist() == [0]
    assert all("_load_from_state_dict" not in vars(kind) for kind in type(layer).__mro__ if kind is not torch.nn.Module)


@in_any_axes
def test_no_cells(spconv, axes):
    network = u_net(spconv, axes)
    dense = network(random_input(spconv, axes, count=0)).dense()
    dense.sum().backward()
    assert dense.count_nonzero() == network[0].weight.grad.count_nonzero() == 0


def test_four_dimensions_can_be_built_but_not_run(spconv):
    x = random_input(spconv, 4)
    for layer in (spconv.SubMConv4d(3, 3, 3), spconv.SparseConv4d(3, 3, 2), spconv.SparseMaxPool4d(2)):
        with pytest.raises(NotImplementedError, match="1 to 3 dimensions, not in 4"):
            layer(x)


def with_indices(x, indices):
    x.indices = indices
    return x


BAD_CALLS = {
    "groups must be 1": lambda spconv, x: spconv.SubMConv3d(4, 4, 3, groups=2),
    "padding must be 0": lambda spconv, x: spconv.SparseConv3d(3, 3, 1, padding=1),
    "kernel_size must be one integer or 2": lambda spconv, x: spconv.SparseConv2d(3, 3, (3, 3, 3)),
    "kernel_size must be odd": lambda spconv, x: spconv.SubMConv3d(3, 3, 2)(x),
    r"features must have shape \(N, in_channels\)": lambda spconv, x: spconv.SubMConv3d(4, 3, 3)(x),
    "spatial_shape must have the layer's 2 axes": lambda spconv, x: spconv.SparseMaxPool2d(2)(x),
    "indices must have shape": lambda spconv, x: spconv.SubMConv3d(3, 3, 3)(x.replace_feature(x.features[1:])),
    "must lie in a grid": lambda spconv, x: spconv.SubMConv3d(3, 3, 3)(with_indices(x, x.indices * 3)),
    "must leave 1 to": lambda spconv, x: spconv.SparseConvTranspose3d(3, 3, 2, padding=9)(x),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments(spconv, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](spconv, random_input(spconv))


def test_a_plain_tensor_is_refused(spconv):
    with pytest.raises(TypeError, match="input must be a SparseConvTensor, got Tensor"):
        spconv.SubMConv3d(3, 3, 3)(torch.ones(2, 3))


@torch.no_grad()
def test_an_epilogue_against_the_dense_layer(spconv):
    x, layer, residual = random_input(spconv), spconv.SubMConv3d(3, 4, 3), torch.randn(20, 4)
    expected = (centred_convolution(x, layer.weight.movedim(0, 4), layer.bias) + residual).relu()
    assert_close(layer._forward_with(Epilogue(residual, relu=True), x).features, expected)


@pytest.mark.parametrize("repeats", [0, 3])
@torch.no_grad()
def test_every_kind_of_layer_takes_an_epilogue(spconv, repeats):
    x = random_input(spconv, repeats=repeats)
    for layer in (
        spconv.SubMConv3d(3, 4, 3),
        spconv.SubMConv3d(4, 4, 1),
        spconv.SparseConv3d(4, 5, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv3d(5, 4, 3, "down"),
        spconv.SparseConvTranspose3d(4, 2, 2, 2),
    ):
        plain = layer(x).features
        residual = torch.randn_like(plain)
        x = layer._forward_with(Epilogue(residual, relu=True), x)
        assert_close(x.features, (plain + residual).relu())
