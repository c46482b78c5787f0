"""Clouds and boxes on which a spatial search can take quadratic time. `tenfold.py` times them; the tests check them.

Each is a function of how many there are. But for the cars, more of them cover the same ground and so lie closer.
"""

import math

import torch
from torch.nn.functional import normalize


def uniform(count, low, high):
    return low + (high - low) * torch.rand(count)


def slab(count):
    """(count, 3) points in 100 m × 100 m × 2 m."""
    return (2 * torch.rand(count, 3) - 1) * torch.tensor([50, 50, 1])


def padded(rows, value, where):
    """With half the rows overwritten."""
    half = len(rows) // 2
    rows[{"start": slice(half), "end": slice(half, None), "between": slice(1, None, 2)}[where]] = value
    return rows


def line(count, direction):
    return torch.linspace(-50, 50, count)[:, None] * torch.tensor(direction)


def sorted_by(points, key):
    return points[key(points).argsort()]


def tilted_plane(count):
    return slab(count)[:, :2] @ torch.tensor([[0.7, -0.7, 0], [0.4, 0.4, -0.8]])


def lattice(count):
    side = torch.linspace(-50, 50, math.isqrt(count) + 1)
    return torch.cartesian_prod(side, side, torch.zeros(1))[:count]


def rings(count, radii):
    """One ring after another, as a spinning LiDAR lays them on the ground."""
    turns = torch.arange(count, dtype=torch.float64) * len(radii) / count
    angles = 2 * math.pi * turns
    directions = torch.stack((angles.cos(), angles.sin(), torch.zeros(count)), dim=1)
    return (radii[turns.long(), None] * directions).float()


def shell(count, radius):
    return radius * normalize(torch.randn(count, 3), dim=1)


CLOUDS = {
    "zeros at the end": lambda count: padded(slab(count), 0, "end"),
    "zeros at the start": lambda count: padded(slab(count), 0, "start"),
    "zeros in between": lambda count: padded(slab(count), 0, "between"),
    "far padding": lambda count: padded(slab(count), 1e9, "end"),
    "far padding in between": lambda count: padded(slab(count), -1e30, "between"),
    "NaN padding": lambda count: padded(slab(count), math.nan, "start"),
    "100 places": lambda count: slab(100)[torch.arange(count) * 100 // count],
    "sorted line": lambda count: line(count, (1.0, 0, 0)),
    "reversed diagonal": lambda count: line(count, (-0.6, -0.6, -0.5)),
    "lattice": lattice,
    "sorted tilted plane": lambda count: sorted_by(tilted_plane(count), lambda points: points[:, 2]),
    "sorted by x": lambda count: sorted_by(slab(count), lambda points: points[:, 0]),
    "sorted by range": lambda count: sorted_by(slab(count), lambda points: points.norm(dim=1)),
    "sorted by ring": lambda count: rings(count, torch.logspace(0.5, 1.7, 32)),
}


def among_themselves(cloud):
    """Every fourth point is a query, so the queries are padded and sorted too."""

    def make(count):
        points = cloud(count)
        return points, points[torch.randperm(count)[: count // 4].sort().values]

    return make


# Points and queries. The rings and shells lie just beyond a radius of 0.8 m.
SEARCHES = {name: among_themselves(cloud) for name, cloud in CLOUDS.items()} | {
    "ring round one place": lambda count: (rings(count, torch.tensor([0.801])), torch.zeros(count // 4, 3)),
    "shell round one place": lambda count: (shell(count, 0.801), torch.zeros(count // 4, 3)),
    "ring round the queries": lambda count: (rings(count, torch.tensor([0.802])), shell(count // 4, 0.001)),
    "shell round the queries": lambda count: (shell(count, 0.802), shell(count // 4, 0.001)),
    "wide shell round the queries": lambda count: (shell(count, 50), slab(count // 4) / 5),
    "diagonal beside the queries": lambda count: (line(count, (0.6, 0.6, 0.5)), slab(count // 4)),
    "tilted plane beside the queries": lambda count: (tilted_plane(count), slab(count // 4)),
}


def boxes_of(*columns):
    """(N, 5) boxes from x, y, length, width and yaw, each a number or N of them."""
    return torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, columns)), dim=1).float()


def cars(count):
    """These alone cover more ground as they grow in number."""
    x, y, _ = slab(count).T * math.sqrt(count / 4000)
    return boxes_of(x, y, 4.5, 1.9, uniform(count, -math.pi, math.pi))


def parallel(count, yaw, stagger=0.0):
    """Disjoint boxes, 1 km long, side by side across 1 km. Each slides along itself by up to `stagger`."""
    across = torch.linspace(-500, 500, count)
    along = uniform(count, -stagger, stagger)
    x = along * math.cos(yaw) - across * math.sin(yaw)
    y = along * math.sin(yaw) + across * math.cos(yaw)
    return boxes_of(x, y, 1000, 300 / count, yaw)


def fan(count, inner, outer):
    """Spokes between two radii. With `inner` equal to ``-outer`` they all cross in the middle."""
    yaw = torch.linspace(0, 3, count)
    middle = (inner + outer) / 2
    return boxes_of(middle * yaw.cos(), middle * yaw.sin(), outer - inner, abs(inner) / count, yaw)


def needles(count):
    x, y, _ = slab(count).T
    return boxes_of(x, y, 100, 10 / count, uniform(count, -math.pi, math.pi))


def with_squares(boxes, side, every):
    boxes[::every, 2:4] = side
    boxes[::every, 4] = uniform(len(boxes[::every]), -math.pi, math.pi)
    return boxes


def of_every_size(count):
    boxes = cars(count)
    boxes[:, 2:4] *= 10 ** (6 * torch.rand(count, 2) - 3)
    return boxes


BOXES = {
    "thin, parallel": lambda count: parallel(count, 0.0),
    "thin, at 45°": lambda count: parallel(count, math.pi / 4),
    "thin, staggered": lambda count: parallel(count, 2.0, stagger=500.0),
    "thin, in three directions": lambda count: torch.cat([parallel(count // 3, yaw) for yaw in (0.0, 0.8, 2.0)]),
    "thin, fanned": lambda count: fan(count, 1, 1000),
    "thin, through one place": lambda count: fan(count, -100, 100),
    "thin, in every direction": needles,
    "thin and huge": lambda count: with_squares(parallel(count, 0.5), side=3000, every=100),
    "thin and tiny": lambda count: with_squares(parallel(count, 0.5, stagger=500.0), side=1e-3, every=2),
    "cars and huge": lambda count: with_squares(cars(count), side=3000, every=100),
    "every size": of_every_size,
    "zero padding": lambda count: padded(cars(count), 0, "end"),
    "identical": lambda count: cars(1).repeat(count, 1),
}
