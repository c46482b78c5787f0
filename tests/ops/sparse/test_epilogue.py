"""A residual and a ReLU inside the convolution's kernel."""

import math

import pytest
import torch
from torch.nn import functional

from driveops import nn
from driveops.ops._shared.epilogue import Epilogue
from tests.ops.sparse.dense import assert_reads, densely, random_sparse
from tests.support import assert_close, assert_equal, slow

fused_conv = torch.ops.driveops.sparse_fused_conv


def dense_weight(layer, *axes):
    return layer.weight.cpu().double().permute(*axes, 0, 1, 2), layer.bias.cpu().double()


def submanifold(x, outputs):
    layer = nn.SubMConv3d(3, outputs, 3, device=x.features.device)
    return layer, x, functional.conv3d(densely(x), *dense_weight(layer, 4, 3), padding=1)


def strided(x, outputs):
    layer = nn.SparseConv3d(3, outputs, 3, 2, 1, device=x.features.device)
    return layer, x, functional.conv3d(densely(x), *dense_weight(layer, 4, 3), 2, 1)


def transposed(x, outputs):
    layer = nn.SparseConvTranspose3d(3, outputs, 2, 2, device=x.features.device)
    return layer, x, functional.conv_transpose3d(densely(x), *dense_weight(layer, 3, 4), 2)


def inverse(x, outputs):
    layer, coarse = nn.SparseInverseConv3d(3, outputs, 2, device=x.features.device), nn.SparseMaxPool3d(2, 1)(x)
    return layer, coarse, functional.conv_transpose3d(densely(coarse), *dense_weight(layer, 3, 4))


@pytest.mark.parametrize(("kind", "outputs"), [(submanifold, 21), (strided, 16), (transposed, 5), (inverse, 70)])
@pytest.mark.parametrize(("adds", "relu"), [(True, True), (True, False), (False, True)])
def test_layers_against_dense_ones(device, kind, outputs, adds, relu):
    layer, x, dense = kind(random_sparse(3, device=device), outputs)
    with torch.no_grad():
        plain = layer(x)
        residual = torch.randn(plain.features.shape[::-1]).to(device).T if adds else None
        output = layer._forward_with(Epilogue(residual, relu), x)
    if adds:
        dense = dense + densely(plain.with_features(residual))
    dense = dense.relu() if relu else dense
    assert_close(output.features, dense.movedim(1, -1)[tuple(plain.cells.cpu().T)].float())


def test_gradients():
    layer, x, dense = submanifold(random_sparse(3), 4)
    residual = torch.randn(12, 4, requires_grad=True)
    expected = (dense + densely(x.with_features(residual))).relu()
    assert_reads(layer._forward_with(Epilogue(residual, relu=True), x), expected, (x.features, layer.weight, residual))


@pytest.mark.parametrize("relu", [False, True])
def test_nan_and_infinities_stay(device, relu):
    odd = torch.tensor([math.nan, math.inf, -math.inf, -1, 1], device=device)
    table = torch.arange(5, dtype=torch.int32, device=device)[:, None]
    residual = odd.expand(5, 5)
    output = fused_conv(odd[:, None], torch.ones(1, 1, 5, device=device), None, table, None, residual, relu)
    expected = odd[:, None] + residual
    assert_equal(output, expected.relu() if relu else expected)


@pytest.mark.parametrize("dtype", [slow(torch.float16), slow(torch.bfloat16)])
def test_a_half_type_is_rounded_once(device, dtype):
    features, weight = torch.tensor([[4096.0, 1.0]]).to(device, dtype), torch.ones(1, 2, 1).to(device, dtype)
    table = torch.zeros(1, 1, dtype=torch.int32, device=device)
    assert fused_conv(features, weight, None, table, None, -features[:, :1], True).item() == 1


def test_a_residual_must_fit():
    arguments = (torch.ones(2, 3), torch.ones(1, 3, 4), None, torch.zeros(2, 1, dtype=torch.int32), None)
    with pytest.raises(ValueError, match="residual must have shape"):
        fused_conv(*arguments, torch.ones(1, 4), True)
    with pytest.raises(TypeError, match="residual must"):
        fused_conv(*arguments, torch.ones(2, 4).double(), True)
