import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import driveops
from driveops import SparseTensor, nn
from driveops.ops.sparse import maps
from driveops.ops.sparse.samples import sites
from tests.ops.sparse.dense import assert_reads, densely
from tests.support import assert_equal

GRID = (7, 5, 6)


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


def random_sparse(device, count=25, channels=3):
    arguments = sites(count, channels, GRID)
    return SparseTensor(arguments["features"].to(device).requires_grad_(), arguments["cells"].to(device), GRID, 2)


def test_by_hand(device):
    x = SparseTensor(
        torch.tensor([[1.0], [10.0], [100.0]], device=device),
        torch.tensor([[1, 0, 0], [0, 0, 0], [3, 0, 0]], device=device),
        (4, 1, 1),
    )
    weight = torch.tensor([1.0, 2.0, 3.0], device=device).view(3, 1, 1, 1, 1)
    assert driveops.submanifold_conv3d(x, weight).features.tolist() == [[12], [23], [200]]
    strided = driveops.sparse_conv3d(x, weight, stride=(2, 1, 1), padding=(1, 0, 0))
    assert strided.dense().flatten().tolist() == [23, 301]
    assert driveops.sparse_inverse_conv3d(strided, weight).features.tolist() == [[370], [46], [903]]


@given(triples(1, 3), triples(1, 2))
def test_submanifold_is_conv3d(device, kernel, dilation):
    x, layer = random_sparse(device), nn.SubMConv3d(3, 4, kernel, dilation=dilation, device=device)
    margins = [side for k, d in zip(kernel, dilation, strict=True) for side in ((k - 1) // 2 * d, k // 2 * d)][::-1]
    weight, bias = layer.weight.cpu().double().permute(4, 3, 0, 1, 2), layer.bias.cpu().double()
    output = layer(x)
    assert_equal(output.cells, x.cells)
    dense = functional.conv3d(functional.pad(densely(x), margins), weight, bias, dilation=dilation)
    assert_reads(output, dense, (x.features, *layer.parameters()))


@given(triples(1, 3), triples(1, 3), triples(0, 2), triples(1, 2))
def test_strided_is_conv3d_and_inverse_its_transpose(device, kernel, stride, padding, dilation):
    x, down = random_sparse(device), nn.SparseConv3d(3, 4, kernel, stride, padding, dilation, device=device)
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    active = densely(x.with_features(torch.ones(25, 1, device=device)))
    reached = functional.conv3d(active, torch.ones(1, 1, *kernel).double(), **window)[:, 0].nonzero()
    output = down(x)
    assert output.cells.tolist() == reached.tolist()
    dense = functional.conv3d(
        densely(x), down.weight.cpu().double().permute(4, 3, 0, 1, 2), down.bias.cpu().double(), **window
    )
    assert_reads(output, dense, (x.features, *down.parameters()))

    up = nn.SparseInverseConv3d(4, 2, kernel, bias=False, device=device)
    restored, weight = up(output), up.weight.cpu().double().permute(3, 4, 0, 1, 2)
    assert_equal(restored.cells, x.cells)
    dense = torch.nn.grad.conv3d_input((2, 2, *GRID), weight, densely(output), **window)
    assert_reads(restored, dense, (output.features, up.weight))


@given(triples(2, 3), triples(1, 3), triples(0, 1))
def test_pooling_is_max_pool3d(device, kernel, stride, padding):
    x = random_sparse(device, count=60)
    dense = functional.max_pool3d(densely(x, -math.inf), kernel, stride, padding)
    output = nn.SparseMaxPool3d(kernel, stride, padding)(x)
    assert output.cells.tolist() == dense[:, 0].isfinite().nonzero().tolist()
    assert_reads(output, dense, (x.features,))


def test_keys_do_not_overflow(device):
    cells, one = torch.tensor([[0, 285, 280, 256]], device=device), torch.ones(1, 1, device=device)
    for side in (1224, 1324, 1_600_000):
        output = driveops.sparse_conv3d(SparseTensor(one, cells, (side,) * 3), one.expand(3, 3, 3, 1, 1), None, 2, 1)
        assert output.cells.tolist() == [[0, 142, 140, 128], [0, 143, 140, 128]]


def test_maps_are_made_once_and_serve_only_their_own_window(monkeypatch):
    made, make = [], maps.NEIGHBOURS.call
    monkeypatch.setattr(maps.NEIGHBOURS, "call", lambda *arguments: made.append(arguments[3]) or make(*arguments))
    x, layers = random_sparse("cpu"), [nn.SubMConv3d(3, 3, size) for size in (3, 5, 3, 5)]
    output = nn.SparseSequential(*layers)(x)
    assert made == [(3, 3, 3), (5, 5, 5)]
    for layer in layers:
        x = layer(SparseTensor(x.features, x.cells, GRID, 2))
    assert_equal(output.features, x.features)


def u_net(device="cpu"):
    inner = nn.SparseSequential(nn.SparseMaxPool3d(2), nn.SubMConv3d(4, 4, 3), nn.SparseInverseConv3d(4, 4, 2))
    down, norm = nn.SparseConv3d(3, 4, 3, 2, 1), torch.nn.BatchNorm1d(4)
    return nn.SparseSequential(down, norm, torch.nn.ReLU(), inner, nn.SparseInverseConv3d(4, 2, 3)).to(device)


def test_a_scan_that_is_all_out_of_range_still_trains(device):
    voxels = driveops.hard_voxelize(torch.full((9, 3), 99.0, device=device), (1, 1, 1), (0, 0, 0, *GRID), 2)
    network = u_net(device)
    dense = network(SparseTensor(voxels.points.sum(dim=1), voxels.cells, GRID)).dense()
    assert_equal(dense, torch.zeros(1, 2, *GRID))
    dense.sum().backward()
    assert all(parameter.grad.count_nonzero() == 0 for parameter in network.parameters())


def test_inverse_layers_unwind_in_order():
    x = random_sparse("cpu")
    assert_equal(u_net()(x).cells, x.cells)
    with pytest.raises(ValueError, match="no such layer left to undo"):
        nn.SparseInverseConv3d(2, 2, 3)(u_net()(x))
    with pytest.raises(TypeError, match=r"x must be a driveops\.SparseTensor"):
        nn.SubMConv3d(3, 3, 3)(x.features)


def test_dense(device):
    x = random_sparse(device)
    assert_equal(x.dense(), densely(x).float())


@pytest.mark.parametrize(("channels", "version"), [((2, 5), 1), ((3, 3), 2)])
def test_loads_mmcv_and_spconv_2(channels, version):
    layer, weight = nn.SparseConv3d(*channels, 3, bias=False), torch.randn(3, 3, 3, *channels)
    layer.load_state_dict({"weight": weight})
    assert_equal(layer.weight, weight)
    state = layer.state_dict()
    state["weight"], state._metadata[""]["version"] = -weight.permute(4, 0, 1, 2, 3), version
    layer.load_state_dict(state)
    assert_equal(layer.weight, -weight)


def test_spconv_2_reads_a_pointwise_weight_without_transposing_it():
    theirs = {"weight": torch.arange(6.0).view(3, 1, 1, 1, 2)}
    plain, strided = nn.SubMConv3d(2, 3, 1, bias=False), nn.SparseConv3d(2, 3, 1, 2, bias=False)
    for layer in (plain, strided):
        layer.load_state_dict(theirs)
    assert plain.weight.flatten(0, 3).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert strided.weight.flatten(0, 3).tolist() == [[0, 2, 4], [1, 3, 5]]


def test_the_kernels_trust_no_table(device):
    features, table = torch.ones(3, 2, device=device), torch.tensor([[0, 3], [-7, 2**31 - 1]], device=device).int()
    output = torch.ops.driveops.sparse_conv(features.requires_grad_(), torch.ones(2, 2, 1, device=device), None, table)
    output.sum().backward()
    assert (output.tolist(), features.grad.tolist()) == ([[2], [0]], [[1, 1], [0, 0], [0, 0]])


@pytest.mark.parametrize(("channels", "outputs"), [(1, 8), (5, 16), (16, 32), (7, 48), (33, 64), (13, 81), (6, 115)])
@pytest.mark.parametrize(("sites", "taps"), [(1, 1), (97, 35), (1100, 3)])
def test_every_kind_of_strip_and_list(channels, outputs, sites, taps):
    """Whole numbers, so that no order of summing rounds."""
    features = torch.randint(-3, 4, (sites, channels)).float().requires_grad_()
    weight = torch.randint(-3, 4, (taps, channels, outputs)).float().requires_grad_()
    grad = torch.randint(-3, 4, (sites, outputs)).float()
    table = torch.rand(2 * sites, taps).argsort(dim=0)[:sites].int() - sites // 2
    exists = (table >= 0) & (table < sites)
    expected = torch.einsum("mkc,kco->mo", features[table.clamp(0, sites - 1)] * exists[..., None], weight)
    output = torch.ops.driveops.sparse_conv(features, weight, None, table)
    assert_equal(output, expected)
    assert_equal(*[torch.autograd.grad(each, (features, weight), grad) for each in (output, expected)])
