"""The bounds by which NMS rules pairs out change no result."""

import math

import pytest
import torch

import driveops
from benchmarks.hard_inputs import BOXES, boxes_of, cars, padded, parallel, uniform
from driveops.ops.boxes.margin.nms import nms_with_margin


def assert_as_reference(function, *arguments, **options):
    with driveops.backend("reference"):
        expected = function(*arguments, **options)
    assert function(*arguments, **options).tolist() == expected.tolist()


def greedy(ious, scores, threshold):
    """From every pair's IoU."""
    beaten = torch.zeros(len(scores), dtype=torch.bool)
    kept = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not beaten[index]:
            kept.append(index)
            beaten |= ious[index] > threshold
    return kept


def with_guesses(boxes):
    """Each box, and two that differ from it by anything from nothing to its own size."""
    x, y, length, width, yaw = boxes.double().repeat(2, 1).T
    along, across, longer, wider, turn = torch.randn(5, len(x)) * torch.rand(len(x)) ** 3
    x = x + along * length * yaw.cos() - across * width * yaw.sin()
    y = y + along * length * yaw.sin() + across * width * yaw.cos()
    yaw = yaw + turn * (width / length).nan_to_num().clamp(max=1)
    return torch.cat((boxes, boxes_of(x, y, length * longer.exp(), width * wider.exp(), yaw)))


@pytest.mark.parametrize("kind", BOXES)
def test_nms(kind):
    boxes = with_guesses(BOXES[kind](500)).double()
    ious = driveops.box_iou_bev(boxes, boxes)
    for scores in (torch.rand(len(boxes)), torch.arange(len(boxes)).float()):
        for threshold in (0, 1e-4, 0.1, 0.5, 0.9, 1):
            assert driveops.nms_bev(boxes, scores, threshold).tolist() == greedy(ious, scores, threshold)


@pytest.mark.parametrize("rotated", [False, True])
def test_nms_of_thin_boxes_with_labels(rotated):
    boxes = with_guesses(parallel(150, 0.7)).repeat(2, 1)
    labels = torch.randint(3, (len(boxes),))
    assert_as_reference(driveops.nms_bev, boxes, torch.rand(len(boxes)), 0.3, labels=labels, rotated=rotated)


@pytest.mark.parametrize(("scale", "shift"), [(1e-140, 0), (1e140, 0), (1, 1e13), (1e306, 0), (1, 1.7e308)])
def test_nms_at_every_scale(scale, shift):
    boxes = with_guesses(cars(300)).double()
    boxes[:, :4] *= scale
    boxes[:, 0] += shift * torch.randint(-1, 2, (len(boxes),)).double()
    scores = torch.rand(len(boxes))
    ious = driveops.box_iou_bev(boxes, boxes)
    for threshold in (0, 0.5):
        assert driveops.nms_bev(boxes, scores, threshold).tolist() == greedy(ious, scores, threshold)


def within_the_margin(count):
    """Boxes about as small as the margin, of which some have a negative side."""
    x, y, length, width = uniform((4, count), -0.005, 0.05)
    return boxes_of(8 * x, 8 * y, length, width, uniform(count, -4, 4))


def with_void_values(count):
    boxes = with_guesses(cars(count // 3))
    boxes.view(-1)[::37] = math.nan
    boxes.view(-1)[::41] = math.inf
    return boxes


MARGIN_BOXES = {
    "cars": lambda count: with_guesses(cars(count // 3)),
    "thin": lambda count: with_guesses(parallel(count // 3, 0.7, stagger=500.0) * torch.tensor([0.01] * 4 + [1])),
    "small": within_the_margin,
    "padded": lambda count: padded(within_the_margin(count), 0, "between"),
    "identical": BOXES["identical"],
    "void": with_void_values,
}


@pytest.mark.parametrize("kind", MARGIN_BOXES)
def test_nms_with_a_margin(kind):
    boxes = MARGIN_BOXES[kind](90 if kind == "identical" else 450)
    boxes = boxes[torch.randperm(len(boxes))]
    for threshold in (-0.1, 0.0, 0.1, 0.7, 1.0):
        assert_as_reference(nms_with_margin, boxes, threshold, 0.01)


def test_the_margin_by_hand():
    """Two unit squares 5 mm apart hold each other's corners, so they share a strip that is 5 mm wide."""
    boxes = boxes_of([0, 1.005], 0, 1, 1, 0)
    assert nms_with_margin(boxes, 0.0024, 0.01).tolist() == [0]
    assert nms_with_margin(boxes, 0.0026, 0.01).tolist() == [0, 1]
    assert nms_with_margin(boxes, 0.0, 0.001).tolist() == [0, 1]
    assert nms_with_margin(boxes[:0], 0.5, 0.01).tolist() == []
