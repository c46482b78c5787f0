"""The CPU sorts a few boxes in kernels of its own, and more with torch."""

import pytest
import torch

import driveops
from tests.support import assert_equal


@pytest.mark.parametrize("count", [1, 2, 20, 64, 65])
@pytest.mark.parametrize("classes", [None, 1, 3, 1000])
def test_suppression_agrees_on_both_sides_of_the_limit(count, classes):
    boxes = (torch.rand(7, count) * 3 + 0.5).T
    choices = torch.tensor([torch.nan, -torch.inf, torch.inf, -0.0, 0.0, 0.5])
    scores = choices[torch.randint(6, (2 * count,))][::2]
    labels = None if classes is None else torch.randint(classes, (count,)) - 1
    with driveops.backend("reference"):
        expected = driveops.nms_bev(boxes, scores, 0.2, labels=labels)
    assert_equal(driveops.nms_bev(boxes, scores, 0.2, labels=labels), expected)
