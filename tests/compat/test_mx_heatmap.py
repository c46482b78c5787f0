"""mx_driving's centre targets, against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from tests.support import assert_close

# Cells of 0.8 m from −4 m. The first box is a quarter of a cell below the map, the second is far off it.
BOXES = torch.tensor([[-4.2, 0.2, 1, 9.6, 4.8, 2, 0.5, 7, 8], [9, 0, 0, 1, 1, 1, 0, 1, 1], [1, 1, 0, 0, 1, 1, 0, 1, 1]])
GRID = (0.1, 0.1, -4, -4, 10, 12)


def test_gaussian(mx):
    centres, radii, mask, indices, codes = mx.npu_gaussian(BOXES, 8, 0.1, 2, *GRID, max_objs=4)
    assert (centres.tolist(), radii.tolist()) == ([[0, 5], [16, 5], [6, 6]], [3, 2, 2])
    assert (mask.dtype, mask.tolist(), indices.tolist()) == (torch.uint8, [1, 0, 0, 0], [50, 0, 0, 0])
    first = [-0.25, 0.25, 1, math.log(9.6), math.log(4.8), math.log(2), math.sin(0.5), math.cos(0.5), 7, 8]
    assert_close(codes, torch.tensor([first] + [[0] * 10] * 3))


def test_options(mx):
    centres, *_, codes = mx.npu_gaussian(BOXES, 8, 0.1, 2, *GRID, False, False, True, max_objs=2)
    assert len(centres) == 2
    assert_close(codes[:, 3:8], torch.tensor([[9.6, 4.8, 2, math.cos(0.5), math.sin(0.5)], [0] * 5]))


def test_drawing_skips_other_classes_and_masked_objects(mx):
    centres, radii = torch.tensor([[-1, 1, 1, 1], [0, 1, 1, 1]]).int(), torch.ones(4).int()
    mask, classes = torch.tensor([1, 0, 1, 1, 1]).byte(), torch.tensor([2, 1, 0, 3, 1]).int()
    expected = torch.zeros(2, 2, 3)
    expected[1, :, 0] = torch.tensor([-2.0, -4]).exp()
    assert_close(mx.npu_draw_gaussian_to_heatmap(mask, classes, centres, radii, 3, 2, 2), expected)
    with pytest.raises(ValueError, match="radius must be a vector of at least n = 4"):
        mx.npu_draw_gaussian_to_heatmap(mask, classes, centres, radii[:3], 3, 2, 2)


@pytest.mark.parametrize("count", [3, 0])
def test_both_steps(mx, count):
    grid = (np.array([0.1, 0.1, 8]), torch.tensor([-4.0, -4, 0, 4, 4, 1]), [10, 12])
    arguments = (BOXES[:count], torch.tensor([2, 1, 1])[:count], 2, 8, 0.1, 2, *grid)
    heatmap, codes, indices, mask = mx.npu_assign_target_of_single_head(*arguments)
    assert (heatmap.shape, codes.shape, indices.shape, mask.shape) == ((2, 12, 10), (500, 10), (500,), (500,))
    assert (heatmap == 1).nonzero().tolist() == [[1, 5, 0]][:count]
    assert heatmap.count_nonzero() == (7 * 4 if count else 0)
