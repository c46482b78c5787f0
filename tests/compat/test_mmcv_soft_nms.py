"""Soft NMS and NMS match, against the definition taken one box at a time."""

import math

import pytest
import torch
from torch import tensor

from driveops.compat.mmcv.ext_soft_nms import nms_match
from driveops.ops.boxes import soft_nms as module
from driveops.ops.boxes.soft_nms import METHODS, soft_nms
from tests.support import assert_close


def clustered_boxes(count, seed):
    torch.manual_seed(seed)
    corners = 60 * torch.rand(12, 2, dtype=torch.float64)
    objects = torch.cat((corners, corners + 20), dim=1)
    return objects[torch.randint(12, (count,))] + 2 * torch.randn(count, 4), torch.rand(count, dtype=torch.float64)


def iou(a, b, offset=0):
    def area(left, top, right, bottom):
        return max(0, right - left + offset) * max(0, bottom - top + offset)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared)


def one_at_a_time(boxes, scores, threshold, sigma, min_score, method, offset):
    boxes, left, kept = boxes.tolist(), dict(enumerate(scores.tolist())), {}
    while left:
        best = max(left, key=left.get)
        kept[best] = left.pop(best)
        for row in left:
            overlap = iou(boxes[best], boxes[row], offset)
            if method == "gaussian":
                left[row] *= math.exp(-(overlap**2) / sigma)
            elif overlap >= threshold:
                left[row] *= 1 - overlap if method == "linear" else 0
        left = {row: score for row, score in left.items() if score >= min_score}
    return tensor(list(kept)), tensor(list(kept.values()), dtype=torch.float64)


SCORES = {
    "distinct": (lambda scores: scores, 0.01),
    "tied": (lambda scores: (4 * scores).round(), 0),
    "negative": (lambda scores: scores - 0.5, -0.4),
    "all too low": (lambda scores: scores, 2),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("threshold", "offset"), [(0.3, 0), (0.6, 1)])
def test_soft_nms(kind, method, threshold, offset):
    boxes, scores = clustered_boxes(150, seed=offset)
    change, min_score = SCORES[kind]
    arguments = (boxes, change(scores), threshold, 0.5, min_score, method, offset)
    assert_close(soft_nms(*arguments), one_at_a_time(*arguments))


def test_a_score_is_lowered_from_the_threshold_on():
    boxes = tensor([[0, 0, 4, 1], [0, 0, 1, 1.0]])
    assert_close(soft_nms(boxes, tensor([0.5, 1]), 0.25, 1, 0, "linear", 0), [tensor([1, 0]), tensor([1, 0.375])])


def test_what_is_not_a_box_or_a_score_lowers_nothing():
    boxes = tensor([[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, torch.nan, 2], [0, 0, 2, 2], [0, 0, 2, 2]])
    scores = tensor([0.9, 0.8, 0.7, torch.nan, 0.5])
    kept = tensor([0, 1, 2, 4])
    assert_close(soft_nms(boxes, scores, 0.3, 0.5, 0.01, "gaussian", 0), [kept, scores[kept]])
    assert nms_match(torch.cat((boxes, scores[:, None]), dim=1), 0.3) == [[0], [1], [2], [4, 3]]


def test_no_boxes():
    kept, scores = soft_nms(torch.zeros(0, 4), torch.zeros(0), 0.3, 0.5, 0.01, "linear", 0)
    assert (kept.shape, kept.dtype, scores.shape) == ((0,), torch.int64, (0,))
    assert nms_match(torch.zeros(0, 5), 0.3) == []


@pytest.mark.parametrize("threshold", [0, 0.3, 0.6, 1.5])
@pytest.mark.parametrize("pairs", [1 << 22, 500])
def test_nms_match(threshold, pairs, monkeypatch):
    monkeypatch.setattr(module, "_PAIRS_AT_A_TIME", pairs)
    boxes, scores = clustered_boxes(150, seed=2)
    listed, groups = boxes.tolist(), []
    for row in scores.argsort(descending=True).tolist():
        group = next((each for each in groups if iou(listed[each[0]], listed[row]) >= threshold), None)
        if group is None:
            groups.append([row])
        else:
            group.append(row)
    assert nms_match(torch.cat((boxes, scores[:, None]), dim=1), threshold) == groups
