"""The conventions of rotated RoI align, quadrilaterals and cylinders, against values worked by hand."""

import math

import pytest
import torch
from torch import tensor

from driveops.compat.mmcv import ext_rotated
from tests.compat.compiling import assert_compiles
from tests.gpu.counting import counting
from tests.support import assert_close

RAMP = torch.arange(16.0).view(1, 1, 4, 4)  # 4·row + column
QUARTER = math.pi / 2
# A RoI, `aligned`, `clockwise`, and its two bins along the width.
ROIS = [
    ([0, 4, 3, 4, 2, 0], True, False, [5, 6]),
    ([0, 4, 2, 4, 2, 0], False, False, [5.5, 6.5]),
    ([0, 3, 4, 4, 2, QUARTER], True, False, [9, 5]),
    ([0, 3, 4, 4, 2, QUARTER], True, True, [5, 9]),
    ([0, 4, 3, -4, 2, 0], True, False, [6, 5]),
    ([0.9, 4, 3, 0, 0, 0], True, False, [5.5, 5.5]),
    ([0, 4, 2, 0, 0, 0], False, False, [5.75, 6.25]),
    ([0, -2, 3, 4, 2, 0], True, False, [0, 4]),
    ([1, 4, 3, 4, 2, 0], True, False, [0, 0]),
    ([math.nan, 4, 3, 4, 2, 0], True, False, [0, 0]),
]


@pytest.mark.parametrize(("roi", "aligned", "clockwise", "expected"), ROIS)
def test_roi_align_rotated(mx, roi, aligned, clockwise, expected):
    features = RAMP.clone().requires_grad_()
    rois = tensor([roi]).float()
    found = mx.roi_align_rotated(features, rois, 0.5, 1, 1, 2, aligned, clockwise)
    assert found.flatten().tolist() == pytest.approx(expected)

    output, grad_input = torch.empty_like(found), torch.zeros_like(features)
    ext_rotated.roi_align_rotated_forward(features.detach(), rois, output, 1, 2, 0.5, 1, aligned, clockwise)
    ext_rotated.roi_align_rotated_backward(output, rois, grad_input, 1, 2, 0.5, 1, aligned, clockwise)
    assert_close([output, grad_input], [found, *torch.autograd.grad(found, features, output)])


def test_sides_may_be_negative_or_zero(mx, device):
    rois = tensor([[0.0, 2, 1.5, -2, 1, 0], [0, 2, 1.5, 0, 0, 0]], device=device)
    assert mx.roi_align_rotated(RAMP.to(device), rois, 1.0, 1, 1, 2).flatten().tolist() == [6, 5, 5.5, 5.5]


def test_a_corner_outside_may_count_as_inside(mx):
    """The square lies in the rectangle that the triangle's first corner spans, but not in the triangle."""
    triangle, square = tensor([[0.0, 0, 4, 0, 2, 2, 0, 4]]), tensor([[3.0, 3, 4, 3, 4, 4, 3, 4]])
    assert mx.box_iou_quadri(triangle, square).tolist() == [[1 / 8]]
    assert mx.box_iou_quadri(square, triangle, "iof", aligned=True).tolist() == [1]
    assert mx.box_iou_quadri(square, triangle[:0]).shape == (1, 0)
    assert mx.box_iou_quadri(square, torch.full((1, 8), 3.5)).tolist() == [[0]]


def test_cylinder_query(mx):
    xyz = tensor([[[0.0, 5, 0], [0, 1, 0], [1, 0, 0], [0, 2, 0]]])
    along_y = tensor([0.0, 0, 1, 1, 0, 0, 0, 1, 0]).expand(1, 2, 9)
    for rot in (along_y, along_y.view(1, 2, 3, 3)):
        found = mx.cylinder_query(0.5, -1, 3, 3, tensor([[[0.0, 0, 0], [9, 9, 9]]]), xyz, rot)
        assert (found.dtype, found.tolist()) == (torch.int32, [[[1, 3, 1], [0, 0, 0]]])


def test_the_messages_that_callers_look_for(mx):
    clouds = (torch.ones(1, 1, 3), torch.ones(1, 1, 3), torch.ones(1, 1, 9))
    with pytest.raises(ValueError, match="hmin needs to be less than the value of hmax"):
        mx.cylinder_query(1.0, 1.0, 1.0, 1, *clouds)
    with pytest.raises(ValueError, match="nsample should be greater than 0"):
        mx.cylinder_query(1.0, 0.0, 1.0, 0, *clouds)
    with pytest.raises(ValueError, match="can not be zero"):
        mx.roi_align_rotated(RAMP, torch.ones(1, 6), 1.0, 1, 0, 1)


@pytest.mark.gpu_only
def test_launches(mx, device):
    features, rois, xyz, rot = (
        torch.ones(shape, device=device) for shape in ((1, 2, 3, 3), (1, 6), (1, 2, 3), (1, 2, 9))
    )
    with counting() as count:
        mx.roi_align_rotated(features, rois, 1.0, 0, 1, 2)
    count.assert_within(8, 0)
    with counting() as count:
        mx.cylinder_query(1.0, -1.0, 1.0, 2, xyz, xyz, rot)
    count.assert_within(6, 0)


@pytest.mark.slow
def test_compiled(mx):
    def model(features, rois, corners, xyz):
        found = mx.cylinder_query(0.5, -0.2, 0.4, 3, xyz, xyz, xyz.repeat(1, 1, 3))
        return mx.roi_align_rotated(features, rois, 4.0, 0, 2, 3), mx.box_iou_quadri(corners, corners.flip(0)), found

    inputs = [(torch.randn(1, 2, n, 5), torch.rand(n, 6), torch.rand(n, 8), torch.rand(2, n, 3)) for n in (7, 4, 9)]
    assert_compiles(model, inputs)
