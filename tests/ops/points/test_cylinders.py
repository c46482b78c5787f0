import math

import pytest
import torch

import driveops
from driveops.ops.points.samples import cylinders, lattice, search, stacked
from tests.support import assert_equal


def test_values_by_hand(device):
    """The cylinder lies along y, from 9 to 12. Points on its ends and on its wall are outside."""
    points = [[0, 9, 0], [0, 11.5, 0], [0, 12, 0], [1, 10, 0], [0.6, 10, 0.6], [math.nan, 10, 0], [0, 9.5, -0.9]]
    rotation = [[0.0, 0, 1], [1, 0, 0], [0, 1, 0]]
    tensors = [torch.tensor(each, device=device) for each in (points, [[0.0, 10, 0]], [rotation])]
    assert driveops.cylinder_query(*tensors, 1, (-1, 2), 4).tolist() == [[1, 4, 6, -1]]
    assert driveops.cylinder_query(*tensors, math.inf, (0, math.inf), 1).tolist() == [[1]]


def test_against_distances_from_a_line():
    arguments = cylinders(search((), 4000, 80), 0.15, 12)
    points, queries, rotations = (arguments[name].double() for name in ("points", "queries", "rotations"))
    found = driveops.cylinder_query(points, queries, rotations, 0.15, (-0.1, 0.2), 12)
    for row, query, axis in zip(found.tolist(), queries, rotations[..., 0], strict=True):
        along = (points - query) @ axis
        apart = torch.linalg.cross(points - query, axis[None]).norm(dim=1)
        hits = ((along > -0.1) & (along < 0.2) & (apart < 0.15)).nonzero().flatten().tolist()
        assert row == (hits + [-1] * 12)[:12]


def padded(*shape):
    return torch.rand(shape) * (torch.arange(shape[0]) < shape[0] // 2)[:, None]


def sorted_line(*shape):
    return torch.linspace(0, 1, shape[0])[:, None].expand(shape)


def huge(*shape):
    return torch.rand(shape).masked_fill(torch.rand(shape) < 0.1, 3e38) * torch.randn(shape).sign()


@pytest.mark.parametrize("make", [torch.rand, lattice, padded, sorted_line, huge], ids=lambda make: make.__name__)
@pytest.mark.parametrize("radius", [0.05, 0.3, 1.0])
def test_the_tree_finds_what_brute_force_does(make, radius):
    """Half of the matrices are small whole numbers, which put points on the walls and may be singular."""
    arguments = cylinders(stacked([3000, 0, 1500], [70, 1, 9], make=make), radius, 6)
    arguments["rotations"][::2] = torch.randint(-1, 2, (40, 3, 3))
    arguments["rotations"][1, 0, 1] = math.inf
    with driveops.backend("reference"):
        expected = driveops.cylinder_query(**arguments)
    assert_equal(driveops.cylinder_query(**arguments), expected)
