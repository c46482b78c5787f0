"""What would exhaust memory is refused before it is allocated, and the error names its cause."""

import pytest
import torch

import driveops

MANY = 200_000
POINTS, BOXES, ROWS = (torch.ones(1, columns).expand(MANY, -1) for columns in (3, 7, 256))
GRID = (1, 1, 1), (0, 0, 0, 9, 9, 9)


def cells(count=MANY):
    return torch.nn.functional.pad(torch.arange(count)[:, None], (0, 2))


def sparse():
    return driveops.SparseTensor(POINTS, cells(), (MANY, 1000, 1000))


def frustum():
    matrices = torch.eye(3)[None, None], torch.eye(4)[None, None]
    return driveops.frustum_cells(*matrices, torch.ones(100), (9, 9), (5000, 5000), *GRID)


CALLS = [
    ("max_points = 2,000,000,000", lambda: driveops.hard_voxelize(POINTS, *GRID, 2 * 10**9)),
    ("size, or the largest index", lambda: driveops.scatter_add(ROWS[:1], torch.tensor([10**9]))),
    ("grid_size", lambda: driveops.pillars_to_bev(ROWS[:1], cells(1), (10**5, 10**5))),
    ("grid_size", lambda: sparse().dense()),
    ("kernel_size", lambda: driveops.sparse_max_pool3d(sparse(), 21, 1)),
    ("grid_size", lambda: driveops.bev_groups(cells(1), (10**5, 10**5, 1))),
    (
        "grid_size of groups",
        lambda: driveops.bev_pool(ROWS[:1].repeat(1, 99), driveops.bev_groups(cells(1), (99,) * 3)),
    ),
    ("feature_size", frustum),
    ("every pair of a and b", lambda: driveops.box_iou_3d(BOXES, BOXES)),
    ("every pair of points and boxes", lambda: driveops.points_in_boxes_mask(POINTS, BOXES)),
    ("samples", lambda: driveops.furthest_point_sample(POINTS[:2].expand(9, 2, 3), 10**9)),
    ("samples", lambda: driveops.ball_query(POINTS, POINTS, 1.0, MANY)),
    ("max_points", lambda: driveops.radius_query(POINTS, POINTS, 1.0, MANY)),
    ("k", lambda: driveops.knn(POINTS, POINTS[:1].expand(10**7, 3), 1024)),
    ("index", lambda: driveops.gather_points(ROWS[:1].repeat(1, 99), torch.zeros(MANY, dtype=torch.int64))),
    ("grid_size", lambda: driveops.roi_aware_pool3d(POINTS, ROWS, BOXES, 14)),
    (
        "every point in every box",
        lambda: driveops.roi_aware_pool3d(POINTS, ROWS[:, :1].expand(-1, 10**4), BOXES[:4], 1),
    ),
    ("samples", lambda: driveops.roi_point_pool3d(POINTS, ROWS, BOXES, 512)),
]


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(("cause", "call"), CALLS, ids=[cause for cause, _ in CALLS])
def test_refused(cause, call, backend):
    with driveops.backend(backend), pytest.raises(ValueError, match=rf"\b{cause}\b.* GiB; expected at most 16 GiB"):
        call()


def test_the_limit_can_be_set(monkeypatch):
    def scatter():
        return driveops.scatter_add(torch.ones(1, 256), torch.tensor([2047]))  # 2 MiB

    try:
        driveops.set_memory_limit(2**-10)
        with pytest.raises(ValueError, match=r"expected at most 0\.000976562 GiB"):
            scatter()
        monkeypatch.setenv("DRIVEOPS_MEMORY_LIMIT", "lots")
        driveops.set_memory_limit(None)
        with pytest.raises(ValueError, match="DRIVEOPS_MEMORY_LIMIT must be a positive number of GiB, got 'lots'"):
            scatter()
        monkeypatch.setenv("DRIVEOPS_MEMORY_LIMIT", "64")
        boxes = BOXES[:100_000].to("meta")
        assert driveops.box_iou_3d(boxes, boxes).shape == (100_000, 100_000)
        with pytest.raises(ValueError, match="gib must be positive, got 0"):
            driveops.set_memory_limit(0)
    finally:
        driveops.set_memory_limit(None)
