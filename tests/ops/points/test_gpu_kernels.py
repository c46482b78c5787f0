"""The paths of the GPU kernels that no record reaches, against the reference on the CPU."""

import pytest
import torch

import driveops
from driveops.ops.points.samples import lattice, with_strays
from tests.gpu.counting import counting
from tests.support import assert_equal, slow

pytestmark = pytest.mark.gpu_only

ops = torch.ops.driveops


def assert_as_the_reference(operator, device, *arguments):
    with driveops.backend("reference"):
        expected = operator(*arguments)
    assert_equal(operator(*[each.to(device) if torch.is_tensor(each) else each for each in arguments]), expected)


def test_tree_ties_by_hand(device):
    """Four threads hold five points. Thread 0 has points 0 and 4, and beats thread 2, which beats threads 1 and 3."""
    apart = 1 - torch.eye(5, device=device)[None]
    assert ops.furthest_sample_with_tree_ties(apart, 6, True).tolist() == [[0, 4, 2, 1, 3, 0]]


@pytest.mark.parametrize("count", [0, slow(37), 5000])
def test_tree_ties(count, device):
    points = with_strays(lattice(1, count, 3, steps=3))
    assert_as_the_reference(ops.furthest_sample_with_tree_ties, device, points, 8, False)


@pytest.mark.parametrize(("count", "spread"), [(0, 1), (3, 1), (50, 300), (5000, 1)])
def test_sampling_in_half(count, spread, device):
    """The small cloud runs out, the wide one overflows, and on the long one's sphere roundings decide."""
    points = spread * torch.nn.functional.normalize(torch.randn(1, count, 3), dim=2)
    assert_as_the_reference(ops.furthest_point_sample_in_half, device, points.half(), 8)


def test_squared_distances(device):
    """`driveops.knn` has the kernel take their roots, but a compiled graph does not."""
    assert_as_the_reference(ops.knn, device, torch.rand(200, 3), torch.rand(2, 3), None, None, 3)


def test_queries_find_their_scan_among_many(device):
    counts = torch.randint(3, (300,))
    query_counts = torch.zeros_like(counts)
    query_counts[[0, 127, 128, 299]] = 1
    points = torch.rand(int(counts.sum()), 3)
    assert_as_the_reference(ops.ball_query, device, points, torch.rand(4, 3), counts, query_counts, 2, 0, 9, False)


@pytest.mark.parametrize("dtype", [torch.float16, slow(torch.float32), slow(torch.bfloat16)], ids=str)
def test_any_dimension(dtype, device):
    clouds = (lattice(303, 5).to(dtype), lattice(4, 5).to(dtype), torch.tensor([3, 0, 300]), torch.tensor([1, 1, 2]))
    assert_as_the_reference(ops.radius_query_in_any_dimension, device, *clouds, 40, 4.0)


def test_edges_of_several_programs(device):
    assert_as_the_reference(ops.list_edges, device, torch.randint(-1, 3, (300, 9)))


def test_stacked_scans_cost_one_launch_more(device):
    points = torch.rand(2, 3, device=device).half()
    counts = torch.tensor([1, 1], device=device)
    with counting() as count:
        driveops.knn(points, points, 2, counts=counts, query_counts=counts)
        driveops.furthest_point_sample(points, 2, counts=counts)
    assert count.launches.count("_add_up_counts") == 2
    count.assert_within(6, waits=0)


@pytest.mark.parametrize("name", ["furthest_sample_of_stack", "furthest_sample_in_runs"])
def test_sampling_a_stack(name, device):
    """One scan has more points than fit in registers, one has none, and one is not sampled."""
    counts, sample_counts = torch.tensor([2100, 0, 9, 5]), torch.tensor([5, 1, 0, 7]).int()
    points = with_strays(lattice(2114, 3, steps=3))
    assert_as_the_reference(getattr(ops, name), device, points, counts, sample_counts, 13)


@pytest.mark.parametrize("form", ["rows", "ball", "nearest"])
def test_renumbering_with_counts_that_do_not_add_up(form, device):
    counts, index_counts = torch.tensor([5, -3, 0, 9, 4]).int(), torch.tensor([20, 30, -1, 0, 10])
    assert_as_the_reference(ops.renumber_in_stack, device, torch.randint(-4, 20, (90, 7)), counts, index_counts, form)


def test_spans_and_rows_out_of_range_are_skipped(device):
    spans = torch.tensor([[0, 40], [-5, 2], [38, 2**31 - 1], [99, 4], [3, -1]]).int()
    arguments = (with_strays(lattice(30, 3)), lattice(5, 35, 3), torch.randint(-3, 35, (40,)), spans)
    with counting():  # In which nothing is read on the host, as on a GPU.
        assert_as_the_reference(ops.three_nearest_in_runs, device, *arguments)


CLOUD = torch.rand(1, 4, 3)
ONE_SCAN = torch.tensor([4])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("furthest_point_sample_in_half", (CLOUD.half(), 2)),
        ("furthest_sample_with_tree_ties", (CLOUD, 2, False)),
        slow("furthest_sample_with_tree_ties", (torch.rand(1, 4, 4), 2, True)),
        slow("knn", (CLOUD, CLOUD, None, None, 2)),
        slow("knn_distances", (CLOUD[0], CLOUD[0], ONE_SCAN, ONE_SCAN, 2)),
        slow("furthest_point_sample", (CLOUD[0], 2, ONE_SCAN)),
        ("radius_query_in_any_dimension", (torch.eye(4), torch.eye(4), ONE_SCAN, ONE_SCAN, 2, 1.0)),
        ("furthest_sample_of_stack", (CLOUD[0], ONE_SCAN, ONE_SCAN, 4)),
        ("renumber_in_stack", (ONE_SCAN.expand(4, 2), ONE_SCAN, ONE_SCAN, "ball")),
        slow("renumber_in_stack", (ONE_SCAN.expand(4, 2), None, None, "ball")),
        slow("renumber_in_stack", (ONE_SCAN.expand(4, 2), ONE_SCAN, ONE_SCAN, "rows")),
        slow("renumber_in_stack", (ONE_SCAN.expand(4, 2), ONE_SCAN, ONE_SCAN, "nearest")),
        ("three_nearest_in_runs", (CLOUD[0], CLOUD, torch.arange(4), torch.tensor([[1, 3]]))),
        slow("cube_neighbours", (CLOUD[0], CLOUD[0], ONE_SCAN, ONE_SCAN, 0.5, False, [1, 1, 1], False, 9, False)),
        ("first_in_cells", (CLOUD, CLOUD, None, None, 0.5, False, [1, 1, 1], False)),
    ],
)
def test_trials(name, arguments, device, guarded, monkeypatch):
    if device.type == "cpu":  # The interpreter has no races.
        monkeypatch.setattr("driveops.core.proving._RUNS", 1)
    with guarded("strict") as folder:
        assert_as_the_reference(getattr(ops, name), device, *arguments)
    assert list(folder.glob(f"{name}-*.verdict"))
