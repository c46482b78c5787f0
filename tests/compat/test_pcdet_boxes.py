"""OpenPCDet's box operators, against values worked by hand and plain loops."""

import math
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch

import driveops
from driveops.compat import pcdet
from driveops.compat.pcdet import ext_roiaware
from driveops.core.backends import is_on_gpu
from driveops.ops.roi.samples import scene
from tests.compat import pcdet_oracle as oracle
from tests.support import assert_close, assert_equal

MODULES = {name.rpartition(".")[2]: SimpleNamespace(**each) for name, each in pcdet.entry_points().items()}
IOU3D = MODULES["iou3d_nms_cuda"]
ROIAWARE = MODULES["roiaware_pool3d_cuda"]

SQUARE = torch.tensor([[0.0, 0, 0, 2, 2, 1, 0]])
# Shifted by half; turned, which leaves an octagon; 5 mm away, which is within the margin; far away; and of no size.
OTHERS = torch.tensor(
    [
        [1, 0, 9, 2, 2, 1, 0],
        [0, 0, 0, 2, 2, 1, math.pi / 4],
        [2.005, 0, 0, 2, 2, 1, 0],
        [9, 0, 0, 2, 2, 1, 0],
        [0, 0, 0, 0, 0, 0, 0],
    ]
)
SHARED = torch.tensor([2, 8 * (math.sqrt(2) - 1), 0.01, 0, 0])
IOU = SHARED / (8 - SHARED)


@pytest.mark.parametrize(
    ("name", "rows", "shape", "expected"),
    [
        ("boxes_overlap_bev_gpu", 1, (1, 5), SHARED),
        ("boxes_iou_bev_gpu", 1, (1, 5), IOU),
        ("boxes_iou_bev_cpu", 1, (1, 5), IOU),
        ("boxes_aligned_overlap_bev_gpu", 5, (5, 1), SHARED),
        ("paired_boxes_overlap_bev_gpu", 5, (5, 1), SHARED),
        ("boxes_aligned_iou_bev_cpu", 5, (5,), IOU),
    ],
)
def test_overlaps(name, rows, shape, expected):
    output = torch.zeros(shape)
    getattr(IOU3D, name)(SQUARE.repeat(rows, 1).requires_grad_(), OTHERS, output)
    assert_close(output.flatten(), expected)
    assert not output.requires_grad


def test_the_iou_of_two_boxes_of_no_size_is_0():
    output = torch.ones(1, 1)
    IOU3D.boxes_iou_bev_cpu(OTHERS[4:], OTHERS[4:], output)
    assert output.item() == 0


@pytest.mark.parametrize(
    ("name", "threshold", "expected"),
    [
        ("nms_gpu", 0.75, [0, 1, 2, 3, 4]),
        ("nms_gpu", 0.5, [0, 1, 3, 4]),
        ("nms_gpu", 0.001, [0, 4]),
        ("nms_normal_gpu", 0.75, [0, 1, 3, 4]),
        ("nms_normal_gpu", 0.001, [0, 3, 4]),
    ],
)
def test_nms(name, threshold, expected):
    keep = torch.full((5,), -7)
    count = getattr(IOU3D, name)(torch.cat((SQUARE, OTHERS[:4])), keep, threshold)
    assert type(count) is int
    assert keep.tolist() == expected + [-7] * (5 - count)


def test_the_margins_of_points_in_boxes():
    """The second box has no size, like those that pad a batch."""
    boxes = torch.tensor([[5.0, 0, 0, 4, 2, 1, math.pi / 2], [0, 0, 0, 0, 0, 0, 0], [5, 0, 0, 1, 1, 1, 0]])
    points = torch.tensor(
        [[5, 0, 0.5], [5, 0, 0.5001], [5, 2.000005, 0], [5, 2.005, 0], [6.005, 0, 0], [6.02, 0, 0], [0, 0, 0]]
    )
    first, every = torch.full((1, 7), -1).int(), torch.zeros(3, 7).int()
    ROIAWARE.points_in_boxes_gpu(boxes[None], points[None], first)
    ROIAWARE.points_in_boxes_cpu(boxes, points, every)
    assert first.tolist() == [[0, -1, 0, -1, -1, -1, 1]]
    assert every.tolist() == [[1, 0, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize("method", [0, 1])
def test_roi_aware_pooling(method, device):
    """The first box has points on the walls of its cells, which the margin must not move, and one in the margin."""
    points, _, boxes = scene((), 150, 2, 1).values()
    points, features = points[:, :3].clone(), torch.randint(-3, 3, (150, 3)).float().requires_grad_()
    boxes[0] = torch.tensor([0, 0, 0, 4, 2, 2, 0])
    points[:4] = torch.tensor([[1, 0.5, 1], [-1, -0.5, -1], [2.000005, 0, 0], [-2.000005, 0, 0]])
    members = oracle.member_lists(points, boxes, (4, 2, 2), slots=4)
    pooled, argmax = torch.zeros(2, 4, 2, 2, 3), torch.full((2, 4, 2, 2, 3), method - 1).int()
    for cell in map(tuple, members[..., 0].nonzero().tolist()):
        rows = members[cell][1 : 1 + members[cell][0]]
        largest, place = features[rows].max(dim=0)
        pooled[cell] = features[rows].mean(dim=0) if method else largest
        argmax[cell] = 0 if method else rows[place]
    grad = torch.randn_like(pooled)
    pooled.backward(grad)

    outputs = [torch.zeros_like(each, device=device) for each in (argmax, members, pooled)]
    ROIAWARE.forward(boxes.to(device), points.to(device), features.detach().to(device), *outputs, method)
    assert_close(outputs, [argmax, members, pooled])
    grad_in = torch.ones(150, 3, device=device)
    ROIAWARE.backward(outputs[1], outputs[0], grad.to(device), grad_in, method)
    assert_close(grad_in, features.grad + 1)

    class RoIAwarePool3d:
        out_size, max_pts_each_voxel, forward = (4, 2, 2), 4, staticmethod(lambda *_: "its own way")

    ext_roiaware.mend_module(SimpleNamespace(RoIAwarePool3d=RoIAwarePool3d))
    arguments = (boxes, points, features, ("max", "avg")[method])
    if is_on_gpu(points.to(device)):
        assert RoIAwarePool3d().forward(boxes.to(device), *arguments[1:]) == "its own way"
        return
    found = RoIAwarePool3d().forward(*arguments)
    assert_close([found, *torch.autograd.grad(found, features, grad)], [pooled, features.grad])
    with torch.no_grad():
        assert_close(RoIAwarePool3d().forward(*arguments), pooled)


@pytest.mark.parametrize(("method", "name"), [(0, "argmax"), (1, "members")])
def test_a_listed_point_must_exist(method, name):
    members = torch.tensor([1, 5]).int().view(1, 1, 1, 1, 2)
    grad_in = torch.zeros(5, 1)
    with pytest.raises(ValueError, match=f"{name} must be from 0 to 4.*got 5"):
        ROIAWARE.backward(members, members[..., 1:].clone(), torch.ones(1, 1, 1, 1, 1), grad_in, method)
    assert not grad_in.any()


def test_roi_point_pooling():
    points, features, boxes = scene((2,), 30, 3, 2).values()
    points = points[..., :3]
    boxes[1, 1, 0] = 50
    pooled, is_empty = torch.zeros(2, 3, 6, 5), torch.zeros(2, 3).int()
    MODULES["roipoint_pool3d_cuda"].forward(points, boxes, features, pooled, is_empty)
    for scan, box in ((scan, box) for scan in range(2) for box in range(3)):
        rows = [row for row in range(30) if oracle.in_box(points[scan, row], boxes[scan, box], 1e-5)]
        expected = torch.cat((points, features), dim=2)[scan, (rows * 6)[:6]] if rows else torch.zeros(6, 5)
        assert_equal(pooled[scan, box], expected)
        assert is_empty[scan, box] == (not rows)


def test_members_of_groups_are_numbered_by_index():
    output = torch.full((7,), -1)
    MODULES["ingroup_inds_cuda"].forward(torch.tensor([5, 0, 5, 2**40, 0, 5, 1]), output)
    assert output.tolist() == [0, 0, 1, 0, 1, 2, 0]


@pytest.mark.parametrize("name", ["kitti.kitti_object_eval_python.rotate_iou", "once.once_eval.iou_utils"])
def test_the_evaluations_rotated_iou(name):
    """Turned clockwise, the thin box runs from its centre into the square. The other way it would miss it."""
    module = ModuleType(name)
    driveops.compat.registry.load("pcdet").fills[f"pcdet.datasets.{name}"](module)
    thin, square = np.array([[0, 0, 4, 1, math.pi / 4]]), np.array([[5.0, -5, 10, 10, 0]])
    found = [module.rotate_iou_gpu_eval(thin, square, criterion).item() for criterion in (-1, 0, 1, 2)]
    assert found == pytest.approx([1.75 / 102.25, 1.75 / 100, 1.75 / 4, 1.75], rel=1e-5)
