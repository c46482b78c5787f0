from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.points.cylinders.op import cylinder_query
from driveops.ops.points.gathering import gather_points, interpolate_points
from driveops.ops.points.neighbours import ball_query, knn, radius_query
from driveops.ops.points.sampling import furthest_point_sample, furthest_sample_by_distance
from driveops.ops.points.vector_pooling.op import vector_pool
from driveops.ops.points.voxel_search.op import voxel_query


def lattice(*shape: int, steps: int = 6) -> Tensor:
    """Full of ties and duplicates."""
    return torch.randint(steps, shape).float()


def with_strays(points: Tensor) -> Tensor:
    points = points.clone()
    points[..., ::7, 1] = torch.nan
    points[..., 3::11, 0] = torch.inf
    points[..., 5::13, 1] = -3e4
    return points


def search(
    batch: tuple[int, ...],
    count: int,
    queries: int,
    make: Callable[..., Tensor] = torch.rand,
    columns: int = 3,
    **rest: Any,
) -> Arguments:
    return {"points": make(*batch, count, columns), "queries": make(*batch, queries, columns)} | rest


def stacked(counts: list[int], query_counts: list[int], **rest: Any) -> Arguments:
    sizes = {"counts": torch.tensor(counts).int(), "query_counts": torch.tensor(query_counts).long()}
    return search((), sum(counts), sum(query_counts), **rest) | sizes


def stray_search(**rest: Any) -> Arguments:
    return {name: with_strays(value) for name, value in search((2,), 700, 9).items()} | rest


def sampling(points: Tensor, samples: int, counts: list[int] | None = None) -> Arguments:
    return {"points": points, "samples": samples} | ({} if counts is None else {"counts": torch.tensor(counts).long()})


def matrix(*shape: int, samples: int = 5, make: Callable[..., Tensor] = torch.randn) -> Arguments:
    return {"distances": make(*shape, shape[-1]), "samples": samples}


def gathering(batch: tuple[int, ...], count: int, channels: int, *index: int) -> Arguments:
    return {"features": torch.randn(*batch, count, channels), "index": torch.randint(-1, count, (*batch, *index))}


def interpolation(*sizes: Any) -> Arguments:
    arguments = gathering(*sizes)
    return arguments | {"weights": torch.randn(arguments["index"].shape)}


def windows(count: int, queries: int, shape: tuple[int, ...], samples: int, reach: Any = 1, **rest: Any) -> Arguments:
    """Half of the table's cells are empty, and some queries are off its grid."""
    cells = torch.stack([torch.randint(-1, size + 1, (queries,)) for size in shape], dim=1)
    cells[::2, 0] = 0
    table = torch.randint(-count - 1, count + 1, shape).clamp(min=-1).int()
    limits = {"reach": reach, "radius": 0.7, "samples": samples}
    return search((), count, queries, **limits | rest) | {"query_cells": cells, "table": table}


def pooling(clouds: Arguments, channels: int, radius: float, grid_size: Any, **rest: Any) -> Arguments:
    features = torch.randn(*clouds["points"].shape[:-1], channels)
    return clouds | {"features": features, "radius": radius, "grid_size": grid_size} | rest


def cylinders(clouds: Arguments, radius: float, samples: int) -> Arguments:
    """Each is turned at random, and is twice as long as it is wide."""
    rotations = torch.linalg.qr(torch.randn(*clouds["queries"].shape[:-1], 3, 3)).Q.contiguous()
    return clouds | {"rotations": rotations, "radius": radius, "span": (-radius, 3 * radius), "samples": samples}


def no_radius(_: float) -> Arguments:
    return {}


def ball(radius: float) -> Arguments:
    return {"radius": radius}


def shell(radius: float) -> Arguments:
    return {"radius": radius, "min_radius": radius / 2}


def _searching(function: Callable[..., Any], slots: str, reach: Callable[[float], Arguments]) -> Samples:
    """`slots` names the argument that limits a query's neighbours, and `reach` turns a radius into arguments."""

    def limits(most: int, radius: float) -> Arguments:
        return {slots: most} | reach(radius)

    return Samples(
        function,
        small=lambda size: search((size,), 2 * size + 3, size + 1, **limits(3, 0.6)),
        cases={
            "batch": lambda: search((2,), 150, 5, columns=4, **limits(7, 0.3)),
            "ties": lambda: search((), 900, 6, lattice, **limits(40, 2)),
            "stacked": lambda: stacked([3, 0, 800, 1], [2, 2, 5, 0], **limits(5, 0.1)),
            "in a plane": lambda: search((), 600, 5, columns=2, **limits(1, 5)),
            "strays": lambda: stray_search(**limits(4, 0.2)),
        },
    )


def _gathering(function: Callable[..., Tensor], make: Callable[..., Arguments], **roles: tuple[str, ...]) -> Samples:
    return Samples(
        function,
        small=lambda size: make((size,), size + 1, 2, size + 1, 3),
        cases={
            "batch": lambda: make((2,), 9, 37, 6, 3),
            "one scan": lambda: make((), 5, 3, 2, 4, 2),
            "wide, and much repeated": lambda: make((), 2, 130, 3, 70),
        },
        **roles,
    )


FURTHEST_POINT_SAMPLE = Samples(
    furthest_point_sample,
    small=lambda size: sampling(torch.randn(size, 3 * size, 3), 4),
    cases={
        "batch": lambda: sampling(torch.randn(2, 150, 4), 9),
        "ties": lambda: sampling(lattice(400, 3, steps=3), 33),
        "stacked": lambda: sampling(torch.randn(305, 2), 6, [4, 0, 300, 1]),
        "strays": lambda: sampling(with_strays(torch.randn(2, 90, 3)), 20),
        "only strays": lambda: sampling(torch.full((5, 3), torch.nan), 2),
        "long": lambda: sampling(lattice(40_000, 3, steps=30), 5),
    },
)
FURTHEST_SAMPLE_BY_DISTANCE = Samples(
    furthest_sample_by_distance,
    small=lambda size: matrix(size, size + 2),
    cases={
        "batch": lambda: matrix(2, 37),
        "ties": lambda: matrix(150, samples=12, make=lattice),
        "strays": lambda: {"distances": with_strays(torch.rand(20, 20)), "samples": 25},
        "all −inf": lambda: {"distances": torch.full((3, 3), -torch.inf), "samples": 3},
    },
)
KNN = _searching(knn, "k", no_radius)
BALL_QUERY = _searching(ball_query, "samples", shell)
RADIUS_QUERY = _searching(radius_query, "max_points", ball)
CYLINDER_QUERY = Samples(
    cylinder_query,
    small=lambda size: cylinders(search((size,), 2 * size + 3, size + 1), 0.5, 3),
    cases={
        "batch": lambda: cylinders(search((2,), 300, 3, columns=4), 0.2, 7),
        "stacked": lambda: cylinders(stacked([3, 0, 300, 1], [2, 2, 3, 0]), 0.2, 5),
        "enough for a tree": lambda: cylinders(
            search((), 3000, 70, lambda *shape: with_strays(torch.rand(shape))), 0.15, 9
        ),
    },
)
GATHER_POINTS = _gathering(gather_points, gathering, differentiable=("features",))
INTERPOLATE_POINTS = _gathering(
    interpolate_points, interpolation, differentiable=("features", "weights"), coordinates=("weights",)
)
VOXEL_QUERY = Samples(
    voxel_query,
    small=lambda size: windows(4 * size, size + 1, (size, 2, 3, 4), 3),
    cases={
        "usual": lambda: windows(90, 7, (2, 5, 9, 12), 6, columns=4),
        "long lines": lambda: windows(90, 5, (1, 3, 5, 40), 150, reach=(1, 9, 20)),
        "ties": lambda: windows(50, 6, (1, 4, 4, 4), 9, reach=(2, 0, 3), make=lattice, radius=3.0),
        "strays": lambda: windows(
            40, 9, (1, 3, 3, 3), 20, make=lambda *shape: with_strays(torch.rand(shape)), radius=torch.inf
        ),
    },
)
VECTOR_POOL = Samples(
    vector_pool,
    small=lambda size: pooling(search((size,), 2 * size + 3, 2), 2, 0.6, (2, 1, 2)),
    cases={
        "batch": lambda: pooling(search((2,), 150, 3, columns=4), 5, 0.3, 3),
        "first, stacked": lambda: pooling(stacked([3, 0, 300, 1], [1, 1, 3, 0]), 19, 0.4, (3, 4, 3), reduce="first"),
        "few in a ball": lambda: pooling(search((), 700, 5), 3, 0.15, 2, max_points=7, ball=True),
        "on the faces": lambda: pooling(search((), 200, 3, lattice), 3, 2.0, (4, 2, 1), max_points=50),
        "first few, in a plane": lambda: pooling(search((), 90, 3, columns=2), 1, 0.5, 3, reduce="first", max_points=4),
        "strays": lambda: pooling(stray_search(), 2, 0.1, 2),
    },
    differentiable=("features",),
    coordinates=("points", "queries"),
)
SAMPLES = [
    FURTHEST_POINT_SAMPLE,
    FURTHEST_SAMPLE_BY_DISTANCE,
    KNN,
    BALL_QUERY,
    RADIUS_QUERY,
    CYLINDER_QUERY,
    GATHER_POINTS,
    INTERPOLATE_POINTS,
    VOXEL_QUERY,
    VECTOR_POOL,
]
