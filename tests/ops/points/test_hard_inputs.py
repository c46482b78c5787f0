"""The kernels' shortcuts on padded, sorted and curved clouds change no result."""

import pytest
import torch

import driveops
from benchmarks.hard_inputs import CLOUDS, SEARCHES, line, shell, slab, tilted_plane
from driveops.ops.points.neighbours import query_shell


def assert_as_reference(function, *arguments, **options):
    with driveops.backend("reference"):
        expected = function(*arguments, **options)
    torch.testing.assert_close(function(*arguments, **options), expected, rtol=0, atol=0)


def some(queries, count=60):
    return queries[:: len(queries) // count]


@pytest.mark.parametrize("kind", SEARCHES)
def test_searches(kind):
    points, queries = SEARCHES[kind](9000)
    for k in (1, 20):
        assert_as_reference(driveops.knn, points, some(queries), k)
    for min_radius, radius, samples in ((0, 0.8015, 16), (0.8025, 0.9, 4), (0, 10, 200), (29, 30, 1), (0, 500, 16)):
        assert_as_reference(driveops.ball_query, points, some(queries), radius, samples, min_radius=min_radius)
    assert_as_reference(query_shell, points, some(queries), 3.0, 8, 2.0, None, None, with_centre=True)


@pytest.mark.parametrize("kind", CLOUDS)
def test_sampling(kind):
    """So many points make a tree in which the walk takes a step."""
    assert_as_reference(driveops.furthest_point_sample, CLOUDS[kind](4200), 300)


def test_sampling_with_two_steps():
    assert_as_reference(driveops.furthest_point_sample, CLOUDS["lattice"](70_000), 100)


@pytest.mark.parametrize("stacked", [False, True])
def test_nothing_is_carried_from_one_scan_to_the_next(stacked):
    """The scans differ, and every query is the same one, which is hard in each."""
    points = torch.stack([shell(5000, radius) for radius in (0.8, 0.79999, 0.80001)])
    queries = torch.zeros(3, 4, 3)
    counts = {}
    if stacked:
        points = points.flatten(0, 1)
        queries = queries.flatten(0, 1)
        counts = {"counts": torch.tensor([5000, 0, 4000, 6000]), "query_counts": torch.tensor([4, 1, 3, 4])}
    assert_as_reference(driveops.knn, points, queries, 5, **counts)
    assert_as_reference(driveops.ball_query, points, queries, 0.8, 5, **counts)
    assert_as_reference(driveops.radius_query, points, queries, 0.8, 5, **counts)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(torch.float32, scale) for scale in (1e-23, 1e-19, 1, 1e17, 1e36)]
    + [(torch.float64, scale) for scale in (1e-160, 1, 1e100, 1e152, 1e306)],
)
def test_fitted_bounds_at_every_scale(dtype, scale):
    """At the ends of the range the squared distances underflow or overflow."""
    for surface in (shell(6000, 40), tilted_plane(6000), line(6000, (0.6, 0.6, 0.5))):
        points = surface.to(dtype) * scale
        queries = torch.cat((slab(15), slab(15) * 1e-6)).to(dtype) * scale
        assert_as_reference(driveops.knn, points, queries, 3)
        assert_as_reference(driveops.ball_query, points, queries, 40 * scale, 3, min_radius=39.99999 * scale)


def test_hits_beyond_one_word_of_the_last_bitmap():
    points = slab(300_000)
    assert_as_reference(driveops.ball_query, points, points[-8:], 0.6, 40)
