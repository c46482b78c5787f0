import torch

import driveops
from tests.ops.record import Record


def lattice(*shape, steps=6):
    """Full of ties and duplicates."""
    return torch.randint(steps, shape).float()


def with_strays(points):
    points = points.clone()
    points[..., ::7, 1], points[..., 3::11, 0], points[..., 5::13, 1] = torch.nan, torch.inf, -3e4
    return points


def search(batch, count, queries, make=torch.rand, columns=3, **rest):
    return {"points": make(*batch, count, columns), "queries": make(*batch, queries, columns)} | rest


def stacked(counts, query_counts, **rest):
    sizes = {"counts": torch.tensor(counts).int(), "query_counts": torch.tensor(query_counts).long()}
    return search((), sum(counts), sum(query_counts), **rest) | sizes


def stray_search(**rest):
    return {name: with_strays(value) for name, value in search((2,), 700, 9).items()} | rest


def search_record(function, slots, reach, **rest):
    """`reach` gives the arguments that find about that share of a unit cube."""
    return Record(
        function,
        small=lambda size: search((size,), 2 * size + 3, size + 1, **{slots: 3}, **reach(0.6)),
        cases={
            "batch": lambda: search((2,), 150, 5, columns=4, **{slots: 7}, **reach(0.3)),
            "ties": lambda: search((), 900, 6, lattice, **{slots: 40}, **reach(2)),
            "stacked": lambda: stacked([3, 0, 800, 1], [2, 2, 5, 0], **{slots: 5}, **reach(0.1)),
            "in a plane": lambda: search((), 600, 5, columns=2, **{slots: 1}, **reach(5)),
            "strays": lambda: stray_search(**{slots: 4}, **reach(0.2)),
        },
        large=lambda: search((3,), 5000, 700, **{slots: 9}, **reach(0.08)),
        typical=lambda: [
            search((2,), 64, 16, **{slots: 16}, **reach(1)),
            stacked([9, 9], [4, 4], **{slots: 3}, **reach(1)),
        ],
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
        exact=True,
        **rest,
    )


def sampling(points, samples, counts=None):
    return {"points": points, "samples": samples} | ({} if counts is None else {"counts": torch.tensor(counts).long()})


def matrix(*shape, samples=5, make=torch.randn):
    return {"distances": make(*shape, shape[-1]), "samples": samples}


def gathering(batch, count, channels, *index):
    return {"features": torch.randn(*batch, count, channels), "index": torch.randint(-1, count, (*batch, *index))}


def interpolation(*sizes):
    arguments = gathering(*sizes)
    return arguments | {"weights": torch.randn(arguments["index"].shape)}


def gathering_record(function, make, **rest):
    return Record(
        function,
        small=lambda size: make((size,), size + 1, 2, size + 1, 3),
        cases={
            "batch": lambda: make((2,), 9, 37, 6, 3),
            "one scan": lambda: make((), 5, 3, 2, 4, 2),
            "wide, and much repeated": lambda: make((), 2, 130, 3, 70),
        },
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


BAD_RADII = [
    ({"radius": -1.0}, ValueError, "radius must be at least 0"),
    ({"radius": "1"}, TypeError, "radius must be a"),
]

RECORDS = [
    Record(
        driveops.furthest_point_sample,
        small=lambda size: sampling(torch.randn(size, 3 * size, 3), 4),
        cases={
            "batch": lambda: sampling(torch.randn(2, 150, 4), 9),
            "ties": lambda: sampling(lattice(400, 3, steps=3), 33),
            "stacked": lambda: sampling(torch.randn(305, 2), 6, [4, 0, 300, 1]),
            "strays": lambda: sampling(with_strays(torch.randn(2, 90, 3)), 20),
            "only strays": lambda: sampling(torch.full((5, 3), torch.nan), 2),
            "long": lambda: sampling(lattice(40_000, 3, steps=30), 5),
        },
        large=lambda: sampling(torch.randn(5, 3000, 3), 200),
        typical=lambda: [sampling(torch.randn(2, 16384, 3), 2), sampling(torch.randn(1024, 3), 2, [512, 512])],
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
    Record(
        driveops.furthest_sample_by_distance,
        small=lambda size: matrix(size, size + 2),
        cases={
            "batch": lambda: matrix(2, 37),
            "ties": lambda: matrix(150, samples=12, make=lattice),
            "strays": lambda: {"distances": with_strays(torch.rand(20, 20)), "samples": 25},
            "all −inf": lambda: {"distances": torch.full((3, 3), -torch.inf), "samples": 3},
        },
        large=lambda: matrix(9, 500, samples=40),
        typical=lambda: [matrix(2, 1024)],
        empties=[lambda: matrix(0, 3), lambda: matrix(2, 0), lambda: matrix(2, 3, samples=0)],
        bad=[({"distances": torch.ones(2, 3)}, ValueError, "distances must have shape")],
        exact=True,
    ),
    search_record(driveops.knn, "k", lambda _: {}, bad=[({"k": 1025}, ValueError, "k must be at most 1024")]),
    search_record(
        driveops.ball_query, "samples", lambda radius: {"radius": radius, "min_radius": radius / 2}, bad=BAD_RADII
    ),
    search_record(
        driveops.radius_query,
        "max_points",
        lambda radius: {"radius": radius},
        bad=BAD_RADII,
        data_dependent=True,
    ),
    gathering_record(driveops.gather_points, gathering, differentiable=("features",), exact=True),
    gathering_record(
        driveops.interpolate_points, interpolation, differentiable=("features", "weights"), coordinates=("weights",)
    ),
]
