import math

import numpy as np
import pytest
import torch

import driveops
from driveops.ops.boxes.quadrilaterals.hull import hull_ratio
from driveops.ops.boxes.samples import boxes, outlines
from tests.ops.boxes.oracle import polygons, shapely, shapely_iou
from tests.support import assert_close

SQUARE = [(0, 0), (4, 0), (4, 4), (0, 4)]
BY_HAND = [
    (SQUARE[::-1], 1),
    ([(2, 0), (4, 2), (2, 4), (0, 2)], 1 / 2),
    ([(2, 2), (6, 2), (6, 6), (2, 6)], 1 / 7),
    ([(0, 0), (4, 0), (1, 1), (0, 4)], 1 / 4),  # A dart.
    ([(0, 0), (4, 0), (4, 0), (0, 4)], 1 / 2),  # A triangle.
    ([(4, 0), (8, 0), (8, 4), (4, 4)], 0),  # It shares an edge.
    ([(3, 6), (6, 3), (9, 6), (6, 9)], 0),  # Only the bounding boxes meet.
    ([(0, 0), (4, 4), (4, 0), (0, 1)], 0),  # It crosses itself.
    ([(0, 0), (1, 1), (2, 2), (3, 3)], 0),
    ([(0, 0), (4, 0), (4, math.nan), (0, 4)], 0),
    ([(0, 0), (math.inf, 0), (4, 4), (0, 4)], 0),
]


@pytest.mark.parametrize("shift", [0, 1e6])
def test_values_by_hand(shift, device):
    square = torch.tensor([SQUARE], device=device).float() + shift
    others = torch.tensor([corners for corners, _ in BY_HAND], device=device) + shift
    expected = torch.tensor([iou for _, iou in BY_HAND]).tolist()
    assert driveops.quadrilateral_iou(square, others)[0].tolist() == expected
    assert driveops.quadrilateral_iou(others, square)[:, 0].tolist() == expected


@pytest.mark.parametrize("on_lattice", [False, True])
def test_against_shapely(on_lattice, device):
    """On a lattice, edges are often vertical or coincide."""
    corners = (1.5 * outlines(30)).round() if on_lattice else outlines(30)
    corners = corners[torch.from_numpy(shapely.is_valid(shapely.polygons(corners.numpy())))]
    shapes = shapely.polygons(corners.numpy())
    assert (shapely.area(shapely.convex_hull(shapes)) > 1.01 * shapely.area(shapes)).any()
    found = driveops.quadrilateral_iou(corners.to(device), corners.to(device)).cpu()
    expected = shapely_iou(shapes[:, None], shapes).float()
    assert_close(found, expected)
    assert torch.equal(found == 0, expected == 0)


def rectangles(flat):
    return torch.from_numpy(shapely.get_coordinates(polygons(flat)).reshape(-1, 5, 2)[:, :4])


def test_slivers_equal_themselves(device):
    slivers = rectangles(boxes(40, flat=True) * torch.tensor([1, 1, 100, 1e-3, 1])).float().to(device)
    assert driveops.quadrilateral_iou(slivers, slivers.roll(1, 1), aligned=True).tolist() == [1] * 40


def test_both_rules_give_the_iou_of_boxes_for_rectangles():
    flat = boxes(40, flat=True).double()
    corners = rectangles(flat)
    expected = driveops.box_iou_bev(flat, flat)
    assert_close(driveops.quadrilateral_iou(corners, corners), expected)
    assert_close(hull_ratio(corners, corners, of_union=True, aligned=False), expected, tolerance=1e-12)


def hull_of_pair(a, b):
    """The other libraries' rule, with shapely's crossings and hull."""
    points = list(shapely.get_coordinates(shapely.intersection(shapely.linearrings(a), shapely.linearrings(b))))
    for own, other in ((a, b), (b, a)):
        edges = other[1::2] - other[0]
        fractions = (own - other[0]) @ edges.T / (edges**2).sum(axis=1)
        points += list(own[((fractions >= 0) & (fractions <= 1)).all(axis=1)])
    triangles = shapely.polygons(np.stack((a[:3], a[[0, 2, 3]])))
    return shapely.MultiPoint(points).convex_hull.area / shapely.area(triangles).sum()


def test_the_hull_rule_against_shapely():
    a, b = outlines(2, 20, spread=2).double()
    expected = torch.tensor([[hull_of_pair(row, column) for column in b.numpy()] for row in a.numpy()])
    assert_close(hull_ratio(a, b, of_union=False, aligned=False), expected, tolerance=1e-12)
    assert_close(hull_ratio(a, b, of_union=False, aligned=True), expected.diagonal(), tolerance=1e-12)
