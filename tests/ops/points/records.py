import torch

from driveops.ops.points import samples
from driveops.ops.points.samples import (
    ball,
    cylinders,
    gathering,
    interpolation,
    matrix,
    no_radius,
    pooling,
    sampling,
    search,
    shell,
    stacked,
    windows,
)
from tests.ops.record import Record


def search_record(operator, slots, reach, exact=True, **rest):
    return Record.of(
        operator,
        large=lambda: search((3,), 5000, 700, **{slots: 9}, **reach(0.08)),
        typical=lambda: [
            search((2,), 64, 16, **{slots: 16}, **reach(1)),
            stacked([9, 9], [4, 4], **{slots: 3}, **reach(1)),
        ],
        sized=lambda size: search((1,), size, min(size, 2), **{slots: 3}, **reach(1)),
        empties=[
            lambda sizes=sizes: search(sizes[:1], *sizes[1:3], **{slots: sizes[3]}, **reach(1))
            for sizes in ((0, 4, 2, 2), (2, 0, 2, 2), (2, 4, 0, 2), (2, 4, 2, 0))
        ]
        + [lambda: stacked([], [], **{slots: 2}, **reach(1))],
        bad=[
            ({slots: -1}, ValueError, f"{slots} must be from"),
            ({"queries": torch.ones(3, 3, 3)}, ValueError, "queries must have shape"),
            ({"queries": torch.ones(2, 3, 2)}, ValueError, "queries must have a z"),
            ({"counts": torch.tensor([7])}, ValueError, "counts and query_counts"),
            (stacked([3, 4], [1, 1]) | {"counts": torch.tensor([3, 5])}, ValueError, "counts must .* the 7 rows"),
            (stacked([3, 4], [1, 1]) | {"query_counts": torch.tensor([3, -1])}, ValueError, "query_counts must"),
            *rest.pop("bad", []),
        ],
        exact=exact,
        **rest,
    )


def gathering_record(operator, make, **rest):
    return Record.of(
        operator,
        sized=lambda size: make((2,), size, 5, size, 3),
        budget=(2, 0),
        large=lambda: make((2,), 900, 33, 2000, 3),
        typical=lambda: [make((2,), 64, 128, 32, 3)],
        empties=[
            lambda sizes=sizes: make(sizes[:1], *sizes[1:])
            for sizes in ((0, 2, 2, 2, 2), (2, 0, 2, 2, 2), (2, 2, 0, 2, 2), (2, 2, 2, 0, 2), (2, 2, 2, 2, 0))
        ],
        bad=[
            ({"index": torch.full((2, 3, 3), 3)}, ValueError, "index must be from 0 to 2"),
            ({"index": torch.full((2, 3, 3), -2)}, ValueError, "index must be from 0 to 2"),
            ({"index": torch.ones(3, 3, 3).int()}, ValueError, "index must begin with the batch"),
        ],
        **rest,
    )


REDUCTIONS = ("mean", "first")
BAD_RADII = [
    ({"radius": -1.0}, ValueError, "radius must be at least 0"),
    ({"radius": "1"}, TypeError, "radius must be a"),
]

RECORDS = [
    Record.of(
        samples.FURTHEST_POINT_SAMPLE,
        large=lambda: sampling(torch.randn(5, 3000, 3), 200),
        typical=lambda: [sampling(torch.randn(2, 16384, 3), 2), sampling(torch.randn(1024, 3), 2, [512, 512])],
        sized=lambda size: sampling(torch.randn(min(size, 2), 100 * size, 3), min(size, 3)),
        budget=(2, 0),
        empties=[
            lambda sizes=sizes: sampling(torch.ones(*sizes[:2], 3), sizes[2])
            for sizes in ((0, 2, 2), (2, 0, 2), (2, 2, 0))
        ]
        + [lambda: sampling(torch.ones(0, 3), 2, [])],
        bad=[
            ({"samples": -1}, ValueError, "samples must be from"),
            ({"samples": 2**31 - 1}, ValueError, "samples asks for"),
            ({"points": torch.ones(4, 1)}, ValueError, "points must have shape"),
            (sampling(torch.ones(4, 3), 2, [2, 3]), ValueError, "counts must .* the 4 rows"),
        ],
        exact=True,
    ),
    Record.of(
        samples.FURTHEST_SAMPLE_BY_DISTANCE,
        large=lambda: matrix(9, 500, samples=40),
        typical=lambda: [matrix(2, 1024)],
        sized=lambda size: matrix(min(size, 2), size, samples=min(size, 3)),
        budget=(1, 0),
        empties=[lambda: matrix(0, 3), lambda: matrix(2, 0), lambda: matrix(2, 3, samples=0)],
        bad=[({"distances": torch.ones(2, 3)}, ValueError, "distances must have shape")],
        exact=True,
    ),
    # Its squares are exact, but not every square root is rounded alike. test_points.py has the test of both.
    search_record(
        samples.KNN,
        "k",
        no_radius,
        exact=False,
        budget=(2, 0),
        bad=[({"k": 1025}, ValueError, "k must be at most 1024")],
    ),
    search_record(samples.BALL_QUERY, "samples", shell, budget=(2, 0), bad=BAD_RADII),
    search_record(
        samples.RADIUS_QUERY,
        "max_points",
        ball,
        bad=BAD_RADII,
        budget=(8, 1),
        data_dependent=True,
    ),
    Record.of(
        samples.CYLINDER_QUERY,
        large=lambda: cylinders(search((3,), 5000, 200), 0.08, 9),
        typical=lambda: [cylinders(search((2,), 64, 4), 1.0, 16)],
        sized=lambda size: cylinders(search((1,), size, min(size, 2)), 1.0, 3),
        cpu_cases=("enough for a tree",),
        budget=(2, 0),
        empties=[
            lambda sizes=sizes: cylinders(search(sizes[:1], *sizes[1:3]), 1.0, sizes[3])
            for sizes in ((0, 4, 2, 2), (2, 0, 2, 2), (2, 4, 0, 2), (2, 4, 2, 0))
        ],
        bad=[
            ({"rotations": torch.ones(2, 3, 9)}, ValueError, "rotations must have shape"),
            ({"span": (1, 0)}, ValueError, "span must not stop before it starts"),
            ({"span": 1.0}, TypeError, "span must be a sequence of 2"),
            *BAD_RADII,
        ],
        exact=True,
    ),
    gathering_record(samples.GATHER_POINTS, gathering, backward_launches=5, exact=True),
    gathering_record(samples.INTERPOLATE_POINTS, interpolation, backward_launches=6),
    Record.of(
        samples.VOXEL_QUERY,
        large=lambda: windows(3000, 2000, (2, 9, 30, 30), 16, reach=2),
        typical=lambda: [windows(64, 16, (2, 5, 16, 16), 16, reach=4)],
        sized=lambda size: windows(size, min(size, 2), (min(size, 2), size, size, size), 3),
        budget=(2, 0),
        empties=[
            lambda: windows(0, 2, (1, 2, 2, 2), 2),
            lambda: windows(4, 0, (1, 2, 2, 2), 2),
            lambda: windows(4, 2, (1, 2, 0, 2), 2),
            lambda: windows(4, 2, (1, 2, 2, 2), 0),
        ],
        bad=[
            ({"reach": -1}, ValueError, "reach must be from"),
            ({"reach": (1, 1)}, ValueError, "reach must be one integer or 3"),
            ({"query_cells": torch.ones(3, 3).int()}, ValueError, "query_cells must have shape"),
            ({"table": torch.ones(2, 2, 2, 2)}, TypeError, "table must have dtype"),
            *BAD_RADII[1:],
        ],
        exact=True,
    ),
    Record.of(
        samples.VECTOR_POOL,
        large=lambda: pooling(search((2,), 3000, 300), 8, 0.15, 3),
        typical=lambda: [pooling(stacked([9, 9], [1, 1]), 30, 0.5, 3, reduce=each) for each in REDUCTIONS],
        sized=lambda size: pooling(search((1,), size, min(size, 2)), 2, 1.0, 2),
        cpu_cases=("few in a ball", "strays"),
        budget=(18, 1),
        backward_launches=5,
        empties=[
            lambda sizes=sizes, reduce=reduce: pooling(search(sizes[:1], *sizes[1:3]), sizes[3], 1.0, 2, reduce=reduce)
            for sizes in ((0, 4, 2, 2), (2, 0, 2, 2), (2, 4, 0, 2), (2, 4, 2, 0))
            for reduce in REDUCTIONS
        ],
        bad=[
            ({"radius": -1.0}, ValueError, "radius must be from 0"),
            ({"radius": torch.inf}, ValueError, "radius must be from 0"),
            ({"grid_size": 0}, ValueError, "grid_size must be from"),
            ({"grid_size": 5000}, ValueError, "grid_size asks for"),
            ({"reduce": "max"}, ValueError, "reduce must be one of"),
            ({"max_points": -1}, ValueError, "max_points must be from"),
            ({"features": torch.ones(2, 6, 2)}, ValueError, "features must have shape"),
        ],
        data_dependent=True,
    ),
]
