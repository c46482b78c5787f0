import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
from driveops.data import read_frame
from tests.support import assert_equal

UNIT_GRID = ((1, 1, 1), (0, 0, 0, 4, 4, 4))


def test_by_hand(device):
    """The third voxel is over the limit, but a later point still joins the first."""
    x = [3.5, 9.0, 0.5, 2.5, 3.25, 3.75]
    points = torch.tensor([[value, 1.5, 0.5, number] for number, value in enumerate(x)], device=device)
    voxels = driveops.hard_voxelize(points, *UNIT_GRID, max_points=2, max_voxels=2)
    assert (voxels.cells.tolist(), voxels.counts.tolist()) == ([[3, 1, 0], [0, 1, 0]], [2, 1])
    assert voxels.points.tolist() == [[[3.5, 1.5, 0.5, 0], [3.25, 1.5, 0.5, 4]], [[0.5, 1.5, 0.5, 2], [0, 0, 0, 0]]]


@given(st.lists(st.integers(0, 60), min_size=1, max_size=3), st.integers(1, 4), st.integers(0, 40))
def test_matches_a_dictionary(device, lengths, max_points, max_voxels):
    scans, expected = [5 * torch.rand(length, 3) for length in lengths], {}
    for number, scan in enumerate(scans):
        found = {}
        for point in scan[(scan < 4).all(dim=1)].tolist():
            found.setdefault((number, *map(int, point)), []).append(point)
        expected |= {cell: points[:max_points] for cell, points in list(found.items())[:max_voxels]}
    voxels = driveops.hard_voxelize([scan.to(device) for scan in scans], *UNIT_GRID, max_points, max_voxels)
    assert list(map(tuple, voxels.cells.tolist())) == list(expected)
    assert [each[:count].tolist() for each, count in zip(voxels.points, voxels.counts, strict=True)] == list(
        expected.values()
    )


def test_every_backend_gives_the_same_voxels_in_the_same_order(real_data, device):
    points, grid = read_frame(real_data / "kitti").points, ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))
    voxels = driveops.hard_voxelize(points.to(device), *grid, max_points=5)
    assert len(voxels.cells) == 13_092
    with driveops.backend("reference"):
        assert_equal(voxels, driveops.hard_voxelize(points, *grid, max_points=5))


def test_a_grid_with_more_cells_than_32_bits_count(device):
    """The first two cells' numbers differ by 2³²."""
    points = torch.tensor([[5, 6, 256], [5, 6, 0], [4095, 4095, 4095], [5.5, 6, 256]], device=device)
    voxels = driveops.hard_voxelize(points, (1, 1, 1), (0, 0, 0, 4096, 4096, 4096), max_points=4)
    assert (voxels.cells.tolist(), voxels.counts.tolist()) == (points[:3].tolist(), [2, 1, 1])


@pytest.mark.gpu_only
@pytest.mark.slow
@pytest.mark.parametrize(("voxel_size", "max_points"), [((0.075, 0.075, 0.2), 10), ((0.2, 0.2, 8), 20)])
def test_a_real_scan_has_the_cpus_voxels(voxel_size, max_points, real_data, device):
    points = read_frame(real_data / "nuscenes").points
    arguments = (voxel_size, (-54, -54, -5, 54, 54, 3), max_points, 7000)
    with driveops.backend("auto"):
        expected = driveops.hard_voxelize(points, *arguments)
    assert (len(expected.counts), expected.counts.max()) == (7000, max_points)  # Both limits bite.
    assert_equal(driveops.hard_voxelize(points.to(device), *arguments), expected)


def test_means_by_hand(device):
    """Voxels are in first-come order. The third point of the first is beyond `max_points`, and one point is outside."""
    scan = torch.tensor([[1.2, 0, 0, 1], [0.5, 0, 0, 7], [9, 0, 0, 5], [1.4, 0, 0, 3], [1.9, 0, 0, 8]], device=device)
    grid = ((1, 1, 1), (0, 0, 0, 2, 1, 1))
    features, cells, counts = driveops.voxel_means([scan, scan[:1]], *grid, max_points=2)
    torch.testing.assert_close(features.cpu(), torch.tensor([[1.3, 0, 0, 2], [0.5, 0, 0, 7], [1.2, 0, 0, 1]]))
    assert (cells.tolist(), counts.tolist()) == ([[0, 1, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]], [2, 1, 1])
    assert driveops.voxel_means(scan, *grid).features[:, 3].tolist() == [4, 7]
