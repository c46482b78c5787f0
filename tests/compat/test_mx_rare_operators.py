"""Headings, Frenet coordinates, quantisation, on-sight NMS and `_C`, against loops and values worked by hand."""

import math

import numpy as np
import pytest
import shapely
import torch
from torch import rand, randn, tensor

from driveops.ops._shared import ranking
from tests.compat.compiling import assert_compiles
from tests.support import assert_close, assert_equal


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(ranking, "_PAIRS_AT_A_TIME", 50)


def test_headings(mx):
    """Too small a step; up; backwards, which counts as still; forwards and down; NaN, which is still too."""
    path = tensor([[1.05, 1], [1.05, 2], [-5, 1], [-4, 0], [math.nan, 0]]).view(1, 1, 5, 2)
    expected = tensor([[[0, 2, 2, -1, -1]]]) * math.pi / 4
    assert_close(mx.cal_anchors_heading(path, torch.ones(1, 2)), expected)
    assert mx.cal_anchors_heading(path)[0, 0, 0].item() == pytest.approx(math.atan2(1, 1.05))
    for shape in ((0, 2, 3, 2), (2, 0, 3, 2), (2, 3, 0, 2)):
        assert mx.cal_anchors_heading(torch.ones(shape)).shape == shape[:3]


def test_frenet_by_hand(mx):
    line = tensor([[[0.0, 0], [4, 0], [4, 3]]])
    start, end, places = mx.cartesian_to_frenet(tensor([[[-1.0, 1], [3, -1], [5, 1], [4, 9], [2, 0]]]), line)
    assert places.tolist() == [[[-1, 1], [3, -1], [5, -1], [13, 0], [2, 0]]]
    assert_equal([start, end], [line[:, [0, 0, 1, 1, 0]], line[:, [1, 1, 2, 2, 1]]])
    assert not mx.cartesian_to_frenet(torch.ones(1, 1, 2), torch.zeros(1, 3, 2))[2].any()
    for points, lines in (((0, 3, 2), (0, 2, 2)), ((2, 0, 2), (2, 4, 2))):
        assert [each.shape for each in mx.cartesian_to_frenet(torch.ones(points), torch.ones(lines))] == [points] * 3


@pytest.mark.parametrize("count", [2, 30])
def test_frenet_undoes_a_step_aside_from_shapely_s_point(mx, small_chunks, count):
    lines = (tensor([4, 0]) + randn(2, 3, 6, 2).double().clamp(-1, 1) / 2).cumsum(dim=2)
    places = torch.stack((rand(2, 3, count) * 17, rand(2, 3, count) * 0.02 - 0.01), dim=3).double()
    points = torch.empty_like(places)
    for where in np.ndindex(2, 3, count):
        along, beside = places[where].tolist()
        aheads = shapely.line_interpolate_point(shapely.LineString(lines[where[:2]].tolist()), [along, along + 1e-4])
        here, ahead = tensor(shapely.get_coordinates(aheads))
        points[where] = here + beside * (ahead - here).flip(0) * tensor([-1, 1]) / 1e-4
    assert_close(mx.cartesian_to_frenet(points, lines)[2], places, 1e-9)


def test_quantisation_by_hand(mx):
    x, amax = tensor([0.5, 1.5, 2.5, 9, -9, math.inf, math.nan]), tensor(4.0)
    assert_equal(mx.npu_fake_tensor_quant(x * 4, amax * 3, 3), tensor([0, 8, 8, 12, -12, 12, math.nan]))
    assert mx.npu_fake_tensor_quant(x, tensor(3.0), 2, True, False)[4] == -4
    assert_equal(mx.npu_fake_tensor_quant(x - 0.5, amax * 0), tensor([0, 0, 0, 0, 0, 0, math.nan]))
    assert mx.npu_fake_tensor_quant(x[:0], amax).shape == (0,)
    weight = torch.nn.Parameter(x[:5] * 4)
    assert mx.npu_fake_tensor_quant_inplace(weight, amax * 3, 3) is weight
    assert weight.tolist() == [0, 8, 8, 12, -12]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_quantisation_rounds_each_step_as_numpy_does(mx, dtype):
    x, amax = randn(50, 7, 9).numpy().astype(dtype), (rand(7, 1) + 1).numpy().astype(dtype)
    scales = (dtype(127) / amax, 1 / amax[0] * dtype(127))
    expected = [tensor((x * scale).round().clip(-127, 127) / scale) for scale in scales]
    assert_equal(mx.npu_fake_tensor_quant_with_axis(tensor(x), tensor(amax[:, 0]), -2), expected[0])
    assert_equal(mx.npu_fake_tensor_quant(tensor(x), tensor(amax[0])), expected[1])


@pytest.mark.parametrize(("largest", "bits"), [(1e-3, 8), (1, 17), (1, 32)])
def test_quantisation_with_a_scale_too_large_for_f16(mx, largest, bits):
    x = torch.linspace(-largest, largest, 41).half()
    assert_close(mx.npu_fake_tensor_quant(x, x[-1], bits), x, 1 / 200)


def is_double(a, b, threshold):
    """In polar terms, and not those of the operator."""
    (near, near_bearing), (_, far_bearing) = sorted(
        (math.hypot(*box[:2]), math.atan2(box[1], box[0])) for box in (a, b)
    )
    are_related = math.cos(near_bearing - far_bearing) > 0 and min(abs(near_bearing), abs(far_bearing)) > math.pi / 3
    are_related = are_related and math.dist(a[:2], b[:2]) < 5 and abs(a[6] - b[6]) < math.pi / 6
    return (near * abs(math.sin(near_bearing - far_bearing)) if are_related else 10) < abs(threshold)


@pytest.mark.parametrize("threshold", [0, 0.3, -2, 11, 1e200])
def test_on_sight_nms_against_a_loop(mx, small_chunks, threshold):
    boxes, scores = randn(300, 7) * tensor([9, 9, 1, 1, 1, 1, 0.4]), torch.randint(50, (300,)).float()
    rows, kept = boxes.tolist(), []
    for box in scores.argsort(descending=True, stable=True).tolist():
        if not any(is_double(rows[other], rows[box], threshold) for other in kept):
            kept.append(box)
    assert mx.nms3d_on_sight(boxes, scores, threshold).tolist() == kept


def test_on_sight_nms_of_a_chain_and_of_nothing(mx):
    boxes = torch.zeros(601, 7)
    boxes[:, 0] = -3 * torch.arange(1, 602)
    assert mx.nms3d_on_sight(boxes, boxes[:, 0], 1).tolist() == list(range(0, 601, 2))
    assert_equal(mx.nms3d_on_sight(boxes[:0], boxes[:0, 0], 1), torch.arange(0))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("cal_anchors_heading", (rand(1, 2, 3, 3),), "anchors must have shape"),
        ("cal_anchors_heading", (rand(2, 2, 3, 2), rand(1, 2)), "origin_pos must have shape"),
        ("cartesian_to_frenet", (rand(2, 3, 2), rand(3, 1, 2)), "the leading axes of pt"),
        ("cartesian_to_frenet", (rand(2, 3, 2), rand(2, 1, 2)), "at least 2 vertices, got 1"),
        ("npu_fake_tensor_quant", (rand(3), rand(3)), "amax must have 1 elements"),
        ("npu_fake_tensor_quant", (rand(3), rand(1), 1), "num_bits must be from 2"),
        ("npu_fake_tensor_quant_with_axis", (rand(3), rand(3), 1), "axis must be from -1 to 0"),
        ("nms3d_on_sight", (rand(3, 5), rand(3), 1), r"boxes must have shape \(N, 7\)"),
        ("nms3d_on_sight", (rand(3, 7), rand(3), math.nan), "threshold must be"),
    ],
)
def test_bad_arguments(mx, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(mx, name)(*arguments)


def test_compiled_with_a_new_size_each_time(mx):
    def everything(paths, boxes, maps):
        rounded = mx.npu_fake_tensor_quant_inplace(maps.detach() * 2, maps.amax())
        labels = (maps[0, 0] > 1).int()
        groups = mx.pixel_group(maps[0, 1], maps[0, 2] > 0, maps[0].movedim(0, 2), labels, labels, 2, 3.0)
        kept = mx.nms3d_on_sight(boxes, boxes[:, 3], 1.0)
        pooled = mx.border_align(maps * 2, boxes[None, :, :4].abs(), 3)
        places = mx.cartesian_to_frenet(paths[0], paths[1])[2]
        return mx.cal_anchors_heading(paths), places, rounded, kept, pooled + 1, tensor(groups[1])

    assert_compiles(everything, [(randn(2, 3, size, 2), randn(size, 7), randn(1, 4, size, 5)) for size in (4, 7, 9)])


@pytest.mark.parametrize("layout", ["XYZ", "ZYX"])
def test_keys_of_cells_serve_to_find_the_distinct_ones(mx, layout):
    cells = torch.cat((torch.randint(3, (40, 3)), tensor([[2047, 2047, 255], [0, 0, 256], [-1, 0, 0]]))).int()
    keys = mx._C.point_to_voxel(cells, [], [], layout)
    assert keys[-2:].tolist() == [-1, -1]
    expected = (cells if layout == "XYZ" else cells.flip(1))[:-2].unique(dim=0)
    assert_equal(mx._C.voxel_to_point(mx._C.unique_voxel(keys)[1], [], [], layout), expected)
    of_points = mx._C.point_to_voxel(cells * 0.5 + 1.25, [0.5] * 3, [1, 1, 1, 1025, 1025, 129], layout)
    assert_equal(of_points.view(torch.int32), keys.view(torch.int32))


def test_the_extension_s_bev_pooling(mx):
    depth, feat, ranks = tensor([2.0, 3, 5]), tensor([[1.0], [10]]), tensor([[0, 1, 2], [0, 1, 1], [0, 0, 1]]).int()
    intervals = (tensor([2, 1]).int(), tensor([0, 2]).int(), 1, 1, 1, 2)
    assert mx._C.npu_bev_pool_v2(depth, feat, *ranks, *intervals).tolist() == [[[[[32], [50]]]]]
    grad = tensor([1.0, 100]).view(1, 1, 1, 2, 1)
    found = mx._C.npu_bev_pool_v2_backward(grad, depth, feat, *ranks, *intervals)
    assert [each.tolist() for each in found] == [[1, 10, 1000], [[2], [503]]]
    cells = tensor([[0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]).int()
    assert mx._C.npu_bev_pool(depth[:, None], cells, *intervals).flatten().tolist() == [5, 5]
    assert mx._C.npu_bev_pool_backward(grad, cells, *intervals).flatten().tolist() == [1, 1, 100]


def test_the_functions_whose_forward_an_example_wraps(mx):
    features, indices, weight = tensor([[1.0], [10]]), tensor([[0, 1, 1, 0], [0, 1, 1, 1]]).int(), torch.arange(27.0)
    arguments = (features, indices, weight.view(3, 3, 3, 1, 1), None, [3] * 3, 1, 1, [3] * 3, 1, 1, 1, 1, None)
    assert mx.ops.sparse_functional.SubMConvFunction.forward(None, *arguments)[0].tolist() == [[153], [142]]
    assert mx.ops.scatter_max.ScatterMaxFunction.forward(None, features, tensor([0, 0]))[0].item() == 10
