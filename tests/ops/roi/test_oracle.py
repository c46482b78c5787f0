"""Both pools against loops over Python numbers, written from the docstrings. They share no code with the pools."""

import cmath
import collections
import math
import random

import pytest
import torch

import driveops
from driveops.core import settings
from tests.support import assert_close, assert_equal

SCANS, BOXES, POINTS, CHANNELS = 2, 5, 120, 3
# In cells. Rounding decides for a point that is nearer than this to a cell's wall, so the scenes have none.
CLEARANCE = 1e-3


@pytest.fixture(params=range(4))
def seed(request, device):
    if request.param > 0 and settings.current().backend == "interpreter":
        pytest.skip("too slow in the interpreter")
    return request.param


def position_in(box, point):
    """Along the box's length, width and height, each from 0 to 1 inside it."""
    x, y, z, length, width, height, yaw = box
    turned = complex(point[0] - x, point[1] - y) / cmath.rect(1, yaw)
    return turned.real / length + 0.5, turned.imag / width + 0.5, (point[2] - z) / height + 0.5


def members(box, points):
    """The index and the position of each point in the box."""
    if not all(map(math.isfinite, box)) or min(box[3:6]) <= 0:
        return []
    positions = [position_in(box, point) for point in points]
    return [(index, position) for index, position in enumerate(positions) if all(0 <= each <= 1 for each in position)]


def is_clear(box, point, grid):
    in_cells = [each * cells for each, cells in zip(position_in(box, point), grid, strict=True)]
    return all(abs(each - round(each)) > CLEARANCE for each in in_cells)


def random_scan(chance, grid):
    """Overlapping boxes at any yaw, then one that is far from all points and one that is void."""
    origin = [chance.uniform(-30, 30) for _ in range(3)]

    def near_origin(reach):
        return [each + chance.uniform(-reach, reach) for each in origin]

    boxes = [[*near_origin(1), *(chance.uniform(1, 5) for _ in range(3)), chance.uniform(-7, 7)] for _ in range(BOXES)]
    points = []
    while len(points) < POINTS:
        point = near_origin(2.5)
        if all(is_clear(box, point, grid) for box in boxes):
            points.append(point)
    points[chance.randrange(POINTS)][chance.randrange(3)] = math.nan
    boxes[-2][0] += 100
    column, value = chance.choice([(3, 0.0), (4, -2.0), (5, math.inf), (6, math.nan)])
    boxes[-1][column] = value
    return points, boxes


def random_batch(chance, grid):
    """Points, features and boxes; the first two want gradients."""
    points, boxes = zip(*(random_scan(chance, grid) for _ in range(SCANS)), strict=True)
    features = torch.randn(SCANS, POINTS, CHANNELS, generator=torch.Generator().manual_seed(chance.getrandbits(32)))
    return torch.tensor(points, requires_grad=True), features.requires_grad_(), torch.tensor(boxes)


def each_box(points, boxes):
    for scan in range(SCANS):
        for number, box in enumerate(boxes[scan].tolist()):
            yield scan, number, members(box, points[scan].tolist())


def assert_same_gradients(pooled, expected, inputs):
    grad = torch.randn(expected.shape)
    assert_close(torch.autograd.grad(pooled, inputs, grad.to(pooled)), torch.autograd.grad(expected, inputs, grad))


@pytest.mark.parametrize(("reduce", "max_points"), [("max", None), ("mean", None), ("max", 2), ("mean", 3)])
def test_aware_pooling(seed, reduce, max_points, device):
    chance = random.Random(seed)
    grid = chance.sample((1, 2, 3, 4), 3)
    points, features, boxes = random_batch(chance, grid)
    cells = collections.defaultdict(list)
    for scan, number, inside in each_box(points, boxes):
        for index, position in inside:
            cell = (int(each * size) for each, size in zip(position, grid, strict=True))
            cells[scan, number, *cell].append(features[scan, index])
    assert max(map(len, cells.values())) > (max_points or 1)
    expected = torch.zeros(SCANS, BOXES, *grid, CHANNELS)
    for cell, rows in cells.items():
        used = torch.stack(rows[:max_points])
        expected[cell] = used.amax(dim=0) if reduce == "max" else used.mean(dim=0)

    pooled = driveops.roi_aware_pool3d(
        points.to(device), features.to(device), boxes.to(device), grid, reduce, max_points
    )
    assert_close(pooled, expected)
    assert_same_gradients(pooled, expected, [features])


@pytest.mark.parametrize("samples", [4, 70], ids=["boxes overflow", "points repeat"])
def test_point_pooling(seed, samples, device):
    points, features, boxes = random_batch(random.Random(seed), grid=(1, 1, 1))
    rows = torch.cat((points, features), dim=-1)
    expected = torch.zeros(SCANS, BOXES, samples, 3 + CHANNELS)
    expected_counts = torch.zeros(SCANS, BOXES, dtype=torch.int64)
    for scan, number, inside in each_box(points, boxes):
        first = [index for index, _ in inside[:samples]]
        expected_counts[scan, number] = len(first)
        if first:
            expected[scan, number] = rows[scan, (first * samples)[:samples]]
    assert expected_counts.max() >= 4

    pooled, counts = driveops.roi_point_pool3d(points.to(device), features.to(device), boxes.to(device), samples)
    assert_equal([pooled, counts], [expected, expected_counts])
    assert_same_gradients(pooled, expected, [points, features])
