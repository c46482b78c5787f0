"""The kernels of the overlap with a margin, for every pair and for aligned ones, against the reference."""

import pytest
import torch

import driveops
from driveops.ops.boxes.margin.overlap import IOU, aligned_overlap_with_margin, overlap_with_margin
from driveops.ops.boxes.samples import boxes
from tests.ops.boxes.test_hard_boxes import MARGIN_BOXES
from tests.support import assert_close


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_aligned_pairs_are_the_diagonal(dtype, device):
    a, b = (boxes(150, spread=1, flat=True).to(dtype) for _ in range(2))
    a[0, 0] = torch.nan
    a[1, 2] *= -1
    a[2, 2:4] = 0
    b[3] = a[3]
    b[4, 0] += 100
    with driveops.backend("reference"):
        expected = overlap_with_margin(a, b, 0.01).diagonal()
        assert_close(aligned_overlap_with_margin(a, b, 0.01), expected)
    assert expected.count_nonzero() > 100
    assert_close(aligned_overlap_with_margin(a.to(device), b.to(device), 0.01), expected)


@pytest.mark.parametrize("kind", MARGIN_BOXES)
def test_the_true_area_stands_in_only_where_it_is_the_polygon(kind):
    """A row has more boxes near it than a vector holds, and they end within a vector."""
    crowd = MARGIN_BOXES[kind](45).float()
    for margin in (0.01, 0.3):
        with driveops.backend("reference"):
            expected = overlap_with_margin(crowd, crowd, margin)
        assert_close(overlap_with_margin(crowd, crowd, margin), expected)


def test_the_iou_of_seven_columns(device):
    """The unit square shares a strip of 5 mm with the second box. The third has no size, and the last a side of NaN."""
    solids = torch.tensor([[0, 0, 7, 1, 1, 3, 0], [1.005, 0, 7, 1, 1, 3, 0], [9, 0, 7, 0, 0, 3, 0], [0.0] * 7])
    solids[3, 3] = torch.nan
    expected = torch.tensor([[1, 0.005 / 1.995, 0, torch.nan], [0, 0, 0, torch.nan]])
    assert_close(IOU.call(solids[[0, 2]].to(device), solids.to(device), 0.01), expected)


@pytest.mark.gpu_only
def test_the_trial_of_aligned_pairs(device, guarded, monkeypatch):
    if device.type == "cpu":  # The interpreter has no races.
        monkeypatch.setattr("driveops.core.proving._RUNS", 1)
    square = torch.tensor([[0.0, 0, 2, 2, 0]], device=device)
    with guarded("strict") as folder:
        assert aligned_overlap_with_margin(square, square, 0.01).item() == pytest.approx(4)
    assert list(folder.glob("aligned_overlap_with_margin-*.verdict"))
