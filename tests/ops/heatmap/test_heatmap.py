import math

import torch

import driveops
from tests.support import assert_close, assert_equal

RANGE = (-8, -4, -3, 8, 4, 3)  # With GRID, cells of half a metre.
GRID = (32, 16)


def test_one_box_by_hand(device):
    """Its footprint is 12 × 6 cells, so the radius is ⌊√(1.8² + 0.36·72) − 1.8⌋ = 3, and σ is 7/6."""
    box = torch.tensor([[1.2, -3.4, 0.5, 6, 3, 1, math.pi / 6, 7, math.nan]], device=device)
    targets = driveops.heatmap_targets([box[:0], box], [box[:0, 0].int(), box[:, 0].long()], 2, GRID, RANGE)
    expected = torch.zeros(2, 2, 16, 32)
    for y in range(5):
        for x in range(15, 22):
            expected[1, 1, y, x] = math.exp(-((x - 18) ** 2 + (y - 1) ** 2) * 18 / 49)
    assert_close(targets.heatmap, expected)
    assert targets.heatmap[1, 1, 1, 18] == 1
    code = [0.4, 0.2, 0.5, math.log(6), math.log(3), 0, 0.5, math.sqrt(0.75), 7, math.nan]
    assert_close(targets.codes, torch.tensor([[[0] * 10], [code]]))
    assert (targets.indices.tolist(), targets.mask.tolist()) == ([[0], [50]], [[False], [True]])


def test_what_is_skipped(device):
    boxes = torch.tensor([0.0, 0, 0, 2, 2, 2, 0]).repeat(1, 8, 1)
    for row, (column, value) in enumerate([(0, -8.1), (1, 4), (2, math.nan), (4, 0), (5, -1), (6, math.inf)]):
        boxes[0, row, column] = value
    labels = torch.tensor([[0] * 6 + [-1, 1]])
    for part in driveops.heatmap_targets(boxes.to(device), labels.to(device), 1, GRID, RANGE):
        assert not part.any()


def test_decoding_undoes_the_targets(device):
    boxes = torch.rand(2, 6, 9) + torch.tensor([0, -2, 0, 1, 1, 1, -0.5, 0, 0])
    boxes[..., 0] += torch.arange(-7, 5, 2)
    labels = torch.tensor([0, 0, 1, 1, 1, 2]).repeat(2, 1)
    heatmap, codes, indices, _ = driveops.heatmap_targets(boxes.to(device), labels.to(device), 3, GRID, RANGE)
    planes = codes.new_zeros(2, 16 * 32, 10).scatter(1, indices[..., None].expand_as(codes), codes)
    found = driveops.decode_heatmap(heatmap, planes.mT.unflatten(2, (16, 32)), RANGE, 6)
    assert_equal(found.scores, torch.ones(2, 6))
    order = found.boxes[..., 0].argsort()
    assert_equal(found.labels.gather(1, order), labels)
    assert_close(found.boxes.take_along_dim(order[..., None], dim=1), boxes)


def test_peaks_by_hand(device):
    """NaN comes first and hides the 5. The 3 hides the 2, both 1s of the plateau count, and −∞ never does."""
    heat = torch.tensor([[1, 1, 0, 2, 3, -math.inf, -math.inf, -math.inf], [-0.0, -1, 0, -1, -1, 5, math.nan, 0]])
    found = driveops.decode_heatmap(heat[None, :, None].to(device), torch.zeros(1, 8, 1, 8, device=device), RANGE, 7)
    assert_equal(found.scores, torch.tensor([[math.nan, 3, 1, 1, 0, 0, -math.inf]]))
    assert found.labels.tolist() == [[1, 0, 0, 0, 1, 1, -1]]
    assert found.boxes[0, :, 0].tolist() == [4, 0, -8, -6, -8, -4, 0]
    assert not found.boxes[0, -1].any()
