"""Kernels that write the adapters' layouts and outputs themselves give what plain indexing and copying would."""

import pytest
import torch

import driveops
from driveops.compat import sparse4d
from driveops.compat.bevfusion import voxels as bevfusion
from driveops.compat.mmcv import ext_points, ext_voxels
from driveops.compat.mx_driving import bev, scatter, voxels
from driveops.compat.shared import points as pointnet
from driveops.compat.torch_scatter.segments import segment_csr
from driveops.ops.aggregation.samples import aggregation
from driveops.ops.bev.intervals import points_of_intervals
from tests.support import assert_close, assert_equal, slow, threads

DTYPES = [torch.float32, slow(torch.float64), slow(torch.bfloat16)]


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def with_gradient(function, features, grad):
    features = features.clone().requires_grad_()
    output = function(features)
    return [output.detach(), *torch.autograd.grad(output, features, grad)]


def assert_bev_pool_fills_planes(channels, side, dtype, device):
    cells = torch.stack([torch.randint(size, (300,)) for size in (side, side + 2, 2, 3)], dim=1)
    y, x, z, batch = cells.unbind(1)
    features = whole_numbers(300, channels, dtype=dtype)
    grad = whole_numbers(3, channels, 2, side, side + 2, dtype=dtype)

    def indexed(rows):
        return rows.new_zeros(3, 2, side, side + 2, channels).index_put((batch, z, y, x), rows, True).movedim(-1, 1)

    def pooled(rows):
        return bev.bev_pool(rows, cells.to(device), 3, 2, side, side + 2)

    found = with_gradient(pooled, features.to(device), grad.to(device))
    assert found[0].is_contiguous()
    assert_equal(found, with_gradient(indexed, features, grad))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("channels", "side"), [(3, 2), (16, 4), (37, 5), (700, 9)])
def test_bev_pool_fills_planes(channels, side, dtype):
    assert_bev_pool_fills_planes(channels, side, dtype, "cpu")


@pytest.mark.gpu_only
def test_bev_pool_fills_planes_from_blocks_that_straddle_images(device):
    assert_bev_pool_fills_planes(70, 1, torch.float16, device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("channels", "points", "places"), [(3, 9, 40), (16, 32, 48), (37, 19, 50), (20, 99, 7)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_grouping_and_interpolation_fill_planes(channels, points, places, is_weighted, dtype):
    index = torch.randint(-1, points, (2, places, 3)).int()
    weights = whole_numbers(2, places, 3, dtype=dtype)

    def indexed(planes):
        found = torch.stack([scan[:, rows] * (rows >= 0) for scan, rows in zip(planes, index, strict=True)])
        return (found * weights[:, None]).sum(dim=3) if is_weighted else found

    def adapter(planes):
        return (
            pointnet.three_interpolate(planes, index, weights) if is_weighted else pointnet.group_points(planes, index)
        )

    features = whole_numbers(2, channels, points, dtype=dtype)
    grad = whole_numbers(*indexed(features).shape, dtype=dtype)
    assert adapter(features).is_contiguous()
    assert_equal(with_gradient(adapter, features, grad), with_gradient(indexed, features, grad))


@pytest.mark.parametrize(("channels", "slots"), [(2, 3), (32, 16), (19, 70)])
def test_stacked_grouping_fills_planes(channels, slots):
    counts, index_counts = torch.tensor([[4, 0, 6], [2, 1, 3]]).int()
    index = torch.randint(-1, 7, (6, slots)).int()
    first, size = torch.tensor([[0, 0, 4, 4, 4, 4], [4, 4, 0, 6, 6, 6]])[..., None]
    exists = (index >= 0) & (index < size)
    features, grad = whole_numbers(10, channels), whole_numbers(6, channels, slots)
    expected = with_gradient(lambda rows: rows[(index + first) * exists].mT * exists[:, None], features, grad)
    found = [torch.full_like(grad, torch.nan), torch.zeros_like(features)]
    ext_points.stack_group_points_forward(features, counts, index, index_counts, found[0])
    ext_points.stack_group_points_backward(grad, index, index_counts, counts, found[1])
    assert_equal(found, expected)


def test_planes_have_the_same_bits_on_any_number_of_threads():
    cells = torch.randint(30, (9000, 4)) % torch.tensor([30, 30, 1, 2])
    features, index = torch.randn(9000, 40), torch.randint(4500, (2, 3000, 4))
    grad = torch.randn(2, 40, 3000, 4)

    def results(count):
        with threads(count):
            grouped = with_gradient(lambda each: pointnet.group_points(each, index), features.view(2, 40, -1), grad)
            return [bev.bev_pool(features, cells, 2, 1, 30, 30), *grouped]

    assert_equal(results(1), results(3))


def test_an_output_may_be_the_input():
    features = torch.randn(1, 3, 40)
    expected = features.flip(2)
    ext_points.gather_points_forward(features, torch.arange(40).flip(0)[None].int(), features)
    assert_equal(features, expected)


def test_autograd_learns_of_a_direct_write():
    output = torch.ones(1, 3, 4)
    product = output * torch.ones(1, requires_grad=True)
    ext_points.gather_points_forward(torch.randn(1, 3, 9), torch.arange(4)[None].int(), output)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize("which", [0, 2], ids=["features", "weights"])
def test_gradients_are_added_to_what_is_there(which):
    arguments = list(aggregation(1, 2).values())
    grad = torch.randn_like(driveops.deformable_aggregation(*arguments))
    backward = sparse4d.ENTRY_POINTS["deformable_aggregation_backward"]
    alone, added = ([torch.zeros_like(arguments[at]) for at in (0, 3, 4)] for _ in range(2))
    before = torch.randn_like(added[which])
    added[which] += before
    backward(*arguments, grad, *alone)
    backward(*arguments, grad, *added)
    alone[which] += before
    assert_equal(added, alone)


@pytest.mark.parametrize(
    ("cells", "starts", "lengths", "expected"),
    [
        ([4, 4, 1], [0, 2], [2, 1], None),
        ([4, 3, 1], [0, 2], [2, 1], [4, 4, 1]),
        ([4, 4, 4], [0, 2], [2, 1], [4]),
        ([4, 4, 1], [0], [2], [4, 4]),
        ([4, 4, 1], [2, 0], [1, 2], [1, 4, 4]),
        ([4, 4, 1], [0, 2], [2, 9], [4, 4, 1]),
    ],
)
def test_only_plain_runs_skip_the_intervals(cells, starts, lengths, expected):
    points, targets = points_of_intervals(*map(torch.tensor, (cells, starts, lengths)), size=5)
    assert (points is None) == (expected is None)
    assert targets.tolist() == (expected or cells)


@pytest.mark.parametrize("dtype", [torch.float32, slow(torch.float64), slow(torch.float16)], ids=str)
def test_voxel_conventions_are_as_in_plain_pytorch(dtype):
    grid = ((0.3, 0.7, 0.1), (0, 0, 0, 9, 14, 2))
    points = torch.randint(-1, 21, (900, 4)) * torch.tensor([*grid[0], 1])  # On the cells' faces.
    points = points.to(dtype)

    def results():
        found = [voxels.voxelization(points, *grid), *voxels.voxelization(points, *grid, 2, 700, layout="ZYX")[1:]]
        outputs = [torch.full((999, 2, 4), 7, dtype=dtype), torch.zeros(999, 3).int(), torch.zeros(999).int()]
        others = [each.clone() for each in outputs]
        total, cells = torch.zeros((), dtype=torch.int64), torch.zeros(900, 3).int()
        ext_voxels.hard_voxelize_forward(points, *grid, *outputs, total, 2, 999)
        ext_voxels.dynamic_voxelize_forward(points, *grid, cells)
        bevfusion.hard_voxelize(points, *others, *grid, 2, 999)
        return [*found, *outputs, *others, total, cells]

    with driveops.backend("reference"):
        expected = results()
    assert_equal(results(), expected)


@pytest.mark.parametrize("odd", [1.0, torch.nan, -torch.inf, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("repeats", [1, 9], ids=["narrow", "wide"])
def test_the_short_ways_to_maxima_keep_the_libraries_rules(odd, repeats):
    src = torch.tensor([[1.0, odd], [3, odd], [2, -4]]).repeat(1, repeats)
    index = torch.tensor([0, 0, 2])

    def results():
        by_segment = segment_csr(src, torch.tensor([0, 2, 2, 3]), reduce="max")
        trained = with_gradient(lambda rows: scatter.scatter_max(rows, index)[0], src, torch.ones_like(src))
        return [by_segment, *scatter.scatter_max(src, index), *trained]

    with driveops.backend("reference"):
        expected = results()
    assert expected[2][1].tolist() == [3, 3] * repeats
    assert_close(results(), expected)
