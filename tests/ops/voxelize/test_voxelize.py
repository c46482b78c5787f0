import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import driveops
from driveops.data import read_frame
from driveops.ops._shared.voxel_grid.grid import _as_f32

OUTSIDE = [-1, -1, -1]


def test_by_hand(device):
    points = [[-2, -1, 1.5], [1.99, 0, 0], [2, 0, 0], [0, -2.01, 0], [0, 0, math.nan], [math.inf, 0, 0], [0, -1e30, 0]]
    cells = driveops.dynamic_voxelize(torch.tensor(points, device=device), (1, 1, 1), (-2, -2, -2, 2, 2, 2))
    assert cells.dtype is torch.int32
    assert cells.tolist() == [[0, 1, 3], [3, 2, 2], *[OUTSIDE] * 5]


def test_half_a_cell_counts_as_one(device):
    grid = ((0.16, 1, 1), (-10, 0, 0, 40, 1, 1))
    assert driveops.voxel_grid_size(*grid) == (313, 1, 1)
    points = torch.tensor([[39.99, 0, 0], [40.07, 0, 0], [40.09, 0, 0]], device=device)
    assert driveops.dynamic_voxelize(points, *grid)[:, 0].tolist() == [312, 312, -1]


@given(st.floats(0.01, 3), st.floats(-80, 0), st.integers(1, 2000))
def test_points_on_cell_borders_fall_as_in_numpy(device, size, low, count):
    size, low = np.float32(size), np.float32(low)
    borders = low + size * np.arange(-1, count + 2, dtype=np.float32)
    x = np.concatenate([borders, np.nextafter(borders, np.float32(1e9)), np.nextafter(borders, np.float32(-1e9))])
    grid = ((size,) * 3, (low,) * 3 + (low + count * size,) * 3)
    cells = driveops.dynamic_voxelize(torch.from_numpy(x).to(device)[:, None].expand(-1, 3), *grid)
    expected = np.floor((x - low) / size)
    assert cells[:, 2].tolist() == np.where((expected >= 0) & (expected < count), expected, -1).tolist()


@pytest.mark.parametrize("backend", ["kernel", "reference"])
@pytest.mark.parametrize(
    ("data_set", "voxel_size", "point_range", "inside", "voxels"),
    [
        ("nuscenes", (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 32_330, 17_509),
        ("kitti", (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 16_897, 3_945),
        ("kitti", (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 16_897, 13_092),
    ],
)
def test_real_scans(real_data, device, backend, data_set, voxel_size, point_range, inside, voxels):
    voxelize = driveops.dynamic_voxelize
    voxelize = driveops.backend("reference")(voxelize) if backend == "reference" else voxelize
    cells = voxelize(read_frame(real_data / data_set).points.to(device), voxel_size, point_range)
    cells = cells[cells[:, 0] >= 0]
    assert (len(cells), len(cells.unique(dim=0))) == (inside, voxels)


@given(st.floats(allow_nan=False) | st.floats(width=32).map(lambda each: each * (1 + 2**-24)))
@example(2.0**128 - 2.0**103)
@example(2.0**-150)
@example(1 + 2**-24)
def test_the_grid_rounds_as_f32_does(value):
    with np.errstate(over="ignore"):
        np.testing.assert_equal(abs(_as_f32(value)), abs(float(np.float32(value))))
