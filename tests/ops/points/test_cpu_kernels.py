"""The paths of the CPU kernels that no record reaches, against the reference."""

import pytest
import torch

import driveops
from driveops.ops.points.samples import VECTOR_POOL, lattice, pooling, search, with_strays
from tests.support import assert_equal, threads

ops = torch.ops.driveops


def assert_as_the_reference(operator, *arguments):
    with driveops.backend("reference"):
        expected = operator(*arguments)
    with threads(3):
        assert_equal(operator(*arguments), expected)


@pytest.mark.parametrize("count", [0, 1, 37, 1024, 2100])
def test_sampling_with_tree_ties(count):
    """The lattice has 27 places, so the points run out. Its origin is padding."""
    points = lattice(4, count, 3, steps=3)
    points[0] = with_strays(points[0])
    points[1, :1] = 0
    points[2] = 0
    assert_as_the_reference(ops.furthest_sample_with_tree_ties, points, 30, False)
    assert_as_the_reference(ops.furthest_sample_past_padding, points, 30)


def test_sampling_by_distance_with_tree_ties():
    for distances in (with_strays(lattice(2, 37, 37)), torch.rand(2, 37, 37), torch.full((1, 3, 3), -torch.inf)):
        assert_as_the_reference(ops.furthest_sample_with_tree_ties, distances, 40, True)


@pytest.mark.parametrize("name", ["furthest_sample_of_stack", "furthest_sample_in_runs"])
def test_sampling_a_stack(name):
    """One scan has no points, one is not sampled, and the last has only a stray."""
    counts, sample_counts = torch.tensor([2100, 0, 9, 5, 1]), torch.tensor([30, 1, 0, 7, 2]).int()
    points = with_strays(lattice(2115, 3, steps=3))
    assert_as_the_reference(getattr(ops, name), points, counts, sample_counts, 40)


@pytest.mark.parametrize(("channels", "slots"), [(3, 5), (35, 33)])
def test_grouping_a_stack(channels, slots):
    """The last scan has more rows than it says."""
    counts, index_counts = torch.tensor([9, 0, 20]), torch.tensor([150, 7, 10])
    index = torch.randint(-2, 22, (400, slots)).int()
    assert_as_the_reference(ops.group_in_stack, torch.randn(29, channels), index, counts, index_counts)


def test_edges_of_several_cores():
    found = torch.randint(-9, 9, (60_000, 7))
    found[10_000:45_000] = -1
    assert_as_the_reference(ops.list_edges, found)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_means_have_the_same_bits_without_a_gradient(dtype):
    """In the last case a cell has several blocks of terms, and the queries go to several cores."""
    for make in (*VECTOR_POOL.cases.values(), lambda: pooling(search((2,), 900, 200), 35, 0.5, (2, 1, 1))):
        arguments = VECTOR_POOL.place(make(), "cpu", dtype)
        with threads(3):
            assert_equal(
                VECTOR_POOL.run(arguments, wanted=()), [each.detach() for each in VECTOR_POOL.run(arguments)[:3]]
            )
