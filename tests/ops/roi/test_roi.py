import json
import math

import pytest
import torch

import driveops
from driveops.data import read_frame
from driveops.ops.roi.samples import scene
from tests.support import assert_equal

# 4 m long and turned to face +y, so that its first cell is the southern half.
BOXES = torch.tensor([[10, 20, 0, 4, 2, 2, math.pi / 2], [0, 0, 0, 1, 1, 1, 0]])
POINTS = torch.tensor([[10, 19, 0], [11.5, 20, 0], [10.5, 18.5, 1], [10, 21, -1], [10, 19.5, 0]])
FEATURES = torch.tensor([[-3.0], [99.0], [-1.0], [5.0], [-1.0]])


def test_aware_pooling_by_hand(device):
    def pooled(**options):
        features = FEATURES.to(device).requires_grad_()
        output = driveops.roi_aware_pool3d(POINTS.to(device), features, BOXES.to(device), (2, 1, 1), **options)
        return output.flatten().tolist(), torch.autograd.grad(output.sum(), features)[0].flatten().tolist()

    assert pooled() == ([-1, 5, 0, 0], [0, 0, 1, 1, 0])
    assert pooled(reduce="mean", max_points=2) == ([-2, 5, 0, 0], [0.5, 0, 0.5, 1, 0])


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_aware_pooling_has_the_same_bits_without_a_graph(reduce):
    """Cells hold several blocks of members, and the features are columns of a wider tensor."""
    points, features, boxes = scene((2,), 3000, 3, 21).values()
    features[0, ::501, 4] = torch.nan
    features = features[..., 2:]
    plain = driveops.roi_aware_pool3d(points, features, boxes, (2, 1, 1), reduce, 150)
    tracked = driveops.roi_aware_pool3d(points, features.requires_grad_(), boxes, (2, 1, 1), reduce, 150)
    assert_equal(plain, tracked.detach())


def test_point_pooling_by_hand(device):
    pooled, counts = driveops.roi_point_pool3d(POINTS.to(device), FEATURES.detach().to(device), BOXES.to(device), 6)
    assert counts.tolist() == [4, 0]
    assert pooled[0].tolist() == torch.cat((POINTS, FEATURES), dim=1)[[0, 2, 3, 4, 0, 2]].tolist()
    assert not pooled[1].any()


def test_more_than_256_cells_a_side():
    points = torch.tensor([[299.5, 0, 0]])
    pooled = driveops.roi_aware_pool3d(
        points, torch.ones(1, 1), torch.tensor([[150.0, 0, 0, 300, 1, 1, 0]]), (300, 1, 1)
    )
    assert pooled.nonzero().tolist() == [[0, 299, 0, 0, 0]]


def test_the_labelled_point_counts(real_data):
    frame = read_frame(real_data / "kitti")
    labelled = [box["lidar_points"] for box in json.loads((real_data / "kitti/frame.json").read_text())["boxes"]]
    assert driveops.roi_point_pool3d(frame.points, frame.points, frame.boxes, 4096)[1].tolist() == labelled
