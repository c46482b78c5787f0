"""mmcv's 2-D and transposed sparse layers against dense torch, with our `forward` and with their own."""

import pytest
import torch
from mmcv import ops
from torch.nn import functional

from tests.compat.sparse_inputs import rows_of
from tests.support import assert_close, assert_equal

each_axes = pytest.mark.parametrize("axes", [2, 3])


@pytest.fixture(autouse=True, params=["ours", "theirs"])
def forward(request, unpatch):
    if request.param == "theirs":
        unpatch()


def sparse_tensor(axes, count=25):
    shape = [5, 6, 4][:axes]
    cells = torch.ones(2, *shape).nonzero()
    cells = cells[torch.randperm(len(cells))[:count]].int()
    return ops.SparseConvTensor(torch.randn(count, 3, requires_grad=True), cells, shape, 2)


def occupancy(x):
    return ops.SparseConvTensor(torch.ones(len(x.indices), 1), x.indices, x.spatial_shape, x.batch_size).dense()


def assert_as_dense(layer, x, convolve, reached=None):
    """`convolve` takes a dense map and a (…kernel, C, Cout) weight."""
    output = layer(x)
    dense = convolve(x.dense(), layer.weight)
    if reached is None:
        reached = convolve(occupancy(x), torch.ones(*layer.kernel_size, 1, 1))[:, 0].nonzero().int()
    assert list(output.spatial_shape) == list(dense.shape[2:])
    assert_equal(output.indices, reached)
    grad, leaves = torch.randn_like(output.features), (x.features, layer.weight, layer.bias)
    both = (output.features, rows_of(dense, reached) + layer.bias)
    assert_close(*([each, *torch.autograd.grad(each, leaves, grad)] for each in both))


def test_regular_and_submanifold_layers_in_2d():
    x = sparse_tensor(2)

    def convolution(*window):
        return lambda dense, weight: functional.conv2d(dense, weight.permute(3, 2, 0, 1), None, *window)

    for window in (((2, 1), (1, 0), 1), (1, 2, 2)):
        assert_as_dense(ops.SparseConv2d(3, 4, (3, 2), *window), x, convolution(*window))
    assert_as_dense(ops.SubMConv2d(3, 4, (3, 5)), x, convolution(1, (1, 2)), reached=x.indices)


@each_axes
@pytest.mark.parametrize("window", [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 2), (2, 3, 2, 1)])
@pytest.mark.parametrize("key", [None, "up"])
def test_transposed_layers(axes, window, key):
    kernel_size, stride, padding, dilation = window
    x = sparse_tensor(axes)

    def convolve(dense, weight):
        """mmcv's output ends where it would without dilation."""
        transposed = getattr(functional, f"conv_transpose{axes}d")
        whole = transposed(dense, weight.movedim((-2, -1), (0, 1)), None, stride, padding, dilation=dilation)
        return functional.pad(whole, (0, -(kernel_size - 1) * (dilation - 1)) * axes)

    assert_as_dense(getattr(ops, f"SparseConvTranspose{axes}d")(3, 4, *window, indice_key=key), x, convolve)


@each_axes
def test_a_regular_layer_does_not_take_a_transposed_layers_map(axes):
    x, regular = sparse_tensor(axes), getattr(ops, f"SparseConv{axes}d")(3, 4, 3, 2, 1)
    expected = regular(ops.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2))
    getattr(ops, f"SparseConvTranspose{axes}d")(3, 4, 3, 2, 1)(x)
    assert_equal(regular(x).dense(), expected.dense())


@pytest.mark.parametrize("first", ["SparseConv2d", "SparseConvTranspose2d"])
def test_an_inverse_layer_leads_back_in_2d(first):
    x = sparse_tensor(2)
    middle = getattr(ops, first)(3, 3, 2, 2, indice_key="pair")(x)

    def convolve(dense, weight):
        if first == "SparseConv2d":
            return functional.conv_transpose2d(dense, weight.permute(2, 3, 0, 1), stride=2, output_padding=(1, 0))
        return functional.conv2d(dense, weight.permute(3, 2, 0, 1), stride=2)

    assert_as_dense(ops.SparseInverseConv2d(3, 4, 2, indice_key="pair"), middle, convolve, reached=x.indices)


def test_max_pooling_in_2d():
    x = sparse_tensor(2)
    both = (ops.SparseMaxPool2d(3, 2, 1)(x).dense(), functional.max_pool2d(x.dense().relu(), 3, 2, 1))
    assert_close(*([each, *torch.autograd.grad(each.square().sum(), x.features)] for each in both))


def test_dense_refuses_a_cell_that_mmcv_would_wrap_round():
    x = sparse_tensor(2)
    x.indices[0, 1] = -2
    with pytest.raises(ValueError, match=r"indices|cells"):
        x.dense()


@each_axes
def test_no_cells(axes):
    output = getattr(ops, f"SparseConvTranspose{axes}d")(3, 4, 3, 2)(sparse_tensor(axes, count=0))
    assert (output.features.shape, output.indices.shape) == ((0, 4), (0, 1 + axes))
