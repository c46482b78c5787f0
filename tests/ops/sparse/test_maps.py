"""The operators that make neighbour tables and pool through them, against dictionaries and loops in plain Python."""

import itertools
import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import driveops
from driveops.core import replay, settings
from driveops.core.plan import Plan, even_shares
from driveops.data import read_frame
from driveops.ops.sparse import cpu_bitmap, cpu_slices
from driveops.ops.sparse.samples import sites
from driveops.ops.sparse.tied_maxima import gradient_to_every_maximum
from driveops.ops.sparse.window import Window, centred_window, make_window, output_grid
from tests.support import assert_equal, deterministic, slow

ops = torch.ops.driveops
LARGEST = 2**31 - 1


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


def shifts(window):
    axes = [[tap * step - pad for tap in range(size)] for size, _, pad, step in zip(*window, strict=True)]
    return list(itertools.product(*axes))


def output_cells_by_hand(cells, sizes, window):
    sides = output_grid(sizes[1:], window)
    reached = set()
    for (batch, *cell), shift in itertools.product(cells, shifts(window)):
        divided = [divmod(at - by, stride) for at, by, stride in zip(cell, shift, window.stride, strict=True)]
        if all(rest == 0 and 0 <= at < side for (at, rest), side in zip(divided, sides, strict=True)):
            reached.add((batch, *[at for at, _ in divided]))
    return [list(cell) for cell in sorted(reached)]


def table_by_hand(cells, out_cells, window):
    rows = {tuple(cell): row for row, cell in enumerate(cells)}

    def read(batch, cell, shift):
        position = [at * stride + by for at, stride, by in zip(cell, window.stride, shift, strict=True)]
        return rows.get((batch, *position), -1)

    return [[read(batch, cell, shift) for shift in shifts(window)] for batch, *cell in out_cells]


def assert_maps_by_hand(cells, sizes, window):
    with deterministic():
        out_cells = ops.sparse_output_cells(cells, sizes, *window)
        table = ops.sparse_neighbours(cells, out_cells, sizes, *window)
    assert out_cells.tolist() == output_cells_by_hand(cells.tolist(), sizes, window)
    assert table.tolist() == table_by_hand(cells.tolist(), out_cells.tolist(), window)


@given(triples(1, 4), triples(1, 4), triples(0, 3), triples(1, 4), st.integers(0, 70), st.booleans())
@example((2, 1, 4), (4, 3, 1), (0, 2, 3), (2, 1, 3), 64, False)
@example((1, 1, 5), (1, 1, 6), (0, 0, 1), (1, 1, 4), 63, True)
def test_any_window(device, kernel, stride, padding, dilation, count, is_vast):
    """In a vast grid the CPU sorts the cells."""
    cells = sites(count, 0, (3, 3, 9))["cells"] + torch.tensor([0, 10, 0, 8]).int() * (count % 2)  # At either end.
    assert_maps_by_hand(
        cells.to(device), (2, 13, 10**6 if is_vast else 13, 17), Window(kernel, stride, padding, dilation)
    )


@given(triples(1, 4), triples(1, 4), triples(0, 3), triples(1, 2), st.booleans())
def test_a_crowded_grid_needs_no_sorting(kernel, stride, padding, dilation, is_submanifold):
    sizes = (2, 7, 8, 9)
    window = centred_window(kernel, dilation) if is_submanifold else Window(kernel, stride, padding, dilation)
    cells = sites(60, 0, sizes[1:])["cells"]
    room, total = cells.new_empty((60 * math.prod(kernel), 4)), torch.empty(1, dtype=torch.int64)
    assert cpu_bitmap.list_output_cells(room, total, cells, sizes, (2, *output_grid(sizes[1:], window)), window)
    reached = room[:total]
    assert reached.tolist() == output_cells_by_hand(cells.tolist(), sizes, window)
    out_cells = cells if is_submanifold else reached[torch.randperm(len(reached))[:60]]
    table = torch.empty(len(out_cells), math.prod(kernel), dtype=torch.int32)
    assert cpu_slices.fill_table(table, cells, out_cells, sizes, window).tolist() == [0, 0, 0]
    assert table.tolist() == table_by_hand(cells.tolist(), out_cells.tolist(), window)


@pytest.mark.parametrize("sizes", [(2, 5, 6, 7), (2, 5, 10**6, 7)], ids=["crowded", "vast"])
def test_replayed_maps_follow_their_cells(sizes, monkeypatch):
    """Each call has as many cells as the recorded one, but reaches another number, or has a bad one."""
    monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 1)
    window = make_window(3, 2, 1, 1)
    for _ in range(5):
        cells = sites(20, 0)["cells"]
        assert_maps_by_hand(cells, sizes, window)
        own = ops.sparse_neighbours(cells, cells, sizes, *window)
        assert own.tolist() == table_by_hand(cells.tolist(), cells.tolist(), window)
        assert ops.sparse_distinct_cells(cells // 2, sizes)[0].tolist() == (cells // 2).unique(dim=0).tolist()
        assert ops.sparse_row_grid(cells, (2, 5, 6, 7))[cells.unbind(1)].tolist() == list(range(20))

    outside = torch.cat((cells[:19], cells.new_tensor([[0, -1, 2, 2]])))
    reached = ops.sparse_output_cells(outside, sizes, *window)
    assert reached.tolist() == output_cells_by_hand(outside.tolist(), sizes, window)
    read_outside = ops.sparse_neighbours(cells, outside, sizes, *window)
    assert read_outside.tolist() == table_by_hand(cells.tolist(), outside.tolist(), window)
    for refused in (
        lambda: ops.sparse_neighbours(outside, cells, sizes, *window),
        lambda: ops.sparse_distinct_cells(outside, sizes),
        lambda: ops.sparse_row_grid(outside, (2, 5, 6, 7)),
    ):
        with pytest.raises(ValueError, match=r"cells\[19\] must lie in"):
            refused()
    with pytest.raises(ValueError, match="in rows 3 and 19"):
        ops.sparse_neighbours(cells[[*range(19), 3]], cells, sizes, *window)


@pytest.mark.parametrize("cores", [2, 7, 64])
def test_cores_share_the_slices(cores, monkeypatch):
    """More cores than slices too. A repeated cell is found even in a slice that no window reads."""
    monkeypatch.setattr(cpu_slices, "streaming_plan", lambda unit, units, *_: Plan(unit, even_shares(units, cores), 1))
    cells = sites(100, 0, (9, 4, 4))["cells"]
    assert_maps_by_hand(cells, (2, 9, 4, 4), make_window(3, (2, 1, 1), 1, (2, 1, 1)))
    for row in range(0, 100, 5):
        with pytest.raises(ValueError, match=f"in rows {row} and 100"):
            ops.sparse_neighbours(
                torch.cat((cells, cells[row, None])), cells[:0], (2, 9, 4, 4), *make_window(1, 3, 0, 1)
            )


@pytest.mark.parametrize(
    "sizes", [(1, LARGEST, 1, 1), (1, 1, 1, LARGEST), (2, 1024, 1024, 1024), (4, 2**20, 2**20, 2**20)], ids=str
)
def test_the_corners_of_the_largest_grids(device, sizes):
    """The last with 32-bit keys, the first with 64, and the last of all."""
    ends = [sorted({0, max(0, size - 2), size - 1}) for size in sizes]
    cells = torch.tensor(list(itertools.product(*ends)), dtype=torch.int32, device=device).flip(0)
    assert_maps_by_hand(cells, sizes, make_window((3, 1, 3), 1, (1, 0, 1), 1))


def test_a_window_that_passes_32_bits(device):
    cells = torch.tensor([[0, 0, 0, 0], [0, LARGEST - 1, 0, LARGEST - 1], [0, 0, 0, 2**30]], device=device).int()
    window = make_window((3, 1, 3), (2**30, 1, 2), (LARGEST - 1, 0, 2**30), (LARGEST - 1, 1, 2**30))
    assert_maps_by_hand(cells, (1, LARGEST, 1, LARGEST), window)


def test_output_cells_may_be_anything(device):
    cells = sites(100, 0, (4, 4, 4))["cells"]
    wild = torch.tensor(list(itertools.product((-1, 0, 2), (-1, 0, LARGEST), (0, 4), (-(2**31), -1, 0, 4)))).int()
    window = centred_window(3, 1)
    table = ops.sparse_neighbours(cells.to(device), wild.to(device), (2, 4, 4, 4), *window)
    assert table.tolist() == table_by_hand(cells.tolist(), wild.tolist(), window)


@pytest.mark.parametrize("rank", [0, 511, 512, 599])
def test_a_fault_is_found_wherever_it_sorts(device, rank):
    cells = torch.ones(1, 6, 10, 10).nonzero().int().to(device)
    arguments = (cells[:0], (1, 6, 10, 10), *centred_window(1, 1))
    with pytest.raises(ValueError, match=rf"cells must be distinct, got .* in rows {rank} and 600"):
        ops.sparse_neighbours(torch.cat((cells, cells[rank, None])), *arguments)
    cells[rank, 3] = 10
    with pytest.raises(ValueError, match=rf"cells\[{rank}\] must lie in a grid of \(1, 6, 10, 10\)"):
        ops.sparse_neighbours(cells, *arguments)


def test_transposing_skips_what_is_no_row(device):
    table = torch.tensor([[2, -1, 0], [0, 3, -7], [LARGEST, 2, 1]], device=device).int()
    assert ops.sparse_transpose(table, 3).tolist() == [[1, -1, 0], [-1, -1, 2], [0, 2, -1]]
    assert ops.sparse_transpose(table[:, ::2], 1).tolist() == [[1, 0]]
    assert ops.sparse_transpose(table[:, :0], 2).shape == (2, 0)


def pooled_with_gradient(features, table, grad):
    features = features.detach().requires_grad_()
    with deterministic():
        output = ops.sparse_max_pool(features, table)
        return [output, *torch.autograd.grad(output, features, grad)]


def test_pooling_by_hand(device):
    """NaN is the largest, the first of equals wins, and a site with no row gets 0."""
    inf, nan = math.inf, math.nan
    features = torch.tensor([[1, nan, -inf, 5], [1, nan, -inf, inf], [0, 7, -inf, nan]], device=device)
    table = torch.tensor([[1, 0, 2], [-1, 3, LARGEST], [2, 2, -5]], device=device).int()
    grad = torch.tensor([[1.0] * 4, [nan] * 4, [10.0] * 4], device=device)
    output = torch.tensor([[1, nan, -inf, nan], [0, 0, 0, 0], [0, 7, -inf, nan]])
    gradient = torch.tensor([[0.0, 0, 0, 0], [1, 1, 1, 0], [10, 10, 10, 11]])
    assert_equal(pooled_with_gradient(features, table, grad), [output, gradient])


@pytest.mark.parametrize(("taps", "channels"), [(0, 3), (130, 1), (3, 136)])
def test_pooling_through_any_table(device, taps, channels):
    features = torch.randint(-3, 3, (9, channels)).float()
    table = (torch.rand(14, taps).argsort(dim=0)[:11] - 3).int()
    table[:, :-2][:4] = -1  # So that the last taps win too.
    grad = torch.randint(-9, 9, (11, channels)).float()
    results = pooled_with_gradient(*[each.to(device) for each in (features, table, grad)])
    with driveops.backend("reference"):
        assert_equal(results, pooled_with_gradient(features, table, grad))


def test_every_maximum_gets_the_gradient(device):
    features = torch.tensor([[2, math.nan], [2, 1], [0, 1]], device=device)
    table = torch.tensor([[0, 1], [1, 2], [-1, 7]], device=device).int()
    output = torch.tensor([[2, math.nan], [2, 1], [0, 1]], device=device)
    grad = torch.tensor([[1.0, 2], [10, 20], [100, 200]], device=device)
    assert gradient_to_every_maximum(features, output, grad, table).tolist() == [[1, 0], [11, 20], [0, 20]]


@pytest.mark.gpu_only
@pytest.mark.parametrize("dtype", [torch.float16, slow(torch.float32), slow(torch.bfloat16)], ids=str)
def test_the_trials_that_no_record_reaches(device, guarded, dtype, monkeypatch):
    """With 64-bit keys, with more taps than a byte numbers, and of the gradient to every maximum."""
    if device.type == "cpu":  # The interpreter has no races.
        monkeypatch.setattr("driveops.core.proving._RUNS", 1)
    features = torch.ones(1, 3, dtype=dtype, device=device)
    table = torch.zeros(1, 200, dtype=torch.int32, device=device)
    with guarded("strict") as folder:
        assert_maps_by_hand(table[:, :4], (2, 2**20, 2**20, 2**20), centred_window(1, 1))
        assert_equal(ops.sparse_max_pool(features, table), features)
        assert_equal(gradient_to_every_maximum(features, features, features, table[:, :1]), features)
    assert len(list(folder.glob("*.verdict"))) == 4


def encoder_maps(cells, sizes):
    """Those of CenterPoint's encoder, with the transposed table of each strided layer."""
    found = []
    strided = [make_window(3, 2, padding, 1) for padding in (1, 1, (1, 1, 0))]
    for window in (*strided, make_window((1, 1, 3), (1, 1, 2), 0, 1)):
        own = ops.sparse_neighbours(cells, cells, sizes, *centred_window(3, 1))
        out_cells = ops.sparse_output_cells(cells, sizes, *window)
        table = ops.sparse_neighbours(cells, out_cells, sizes, *window)
        found += [own, out_cells, table, ops.sparse_transpose(table, len(cells))]
        cells = out_cells
        sizes = (sizes[0], *output_grid(sizes[1:], window))
    return found


@pytest.mark.slow
@pytest.mark.gpu_only
def test_a_real_scan_gets_the_maps_of_the_cpu(real_data, device):
    points = read_frame(real_data / "nuscenes").points
    with settings.applied(settings.DEFAULT):
        cells = driveops.hard_voxelize([points], (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 120_000).cells
        expected = encoder_maps(cells, (1, 1440, 1440, 41))
    assert len(cells) > 15_000
    assert_equal(encoder_maps(cells.to(device), (1, 1440, 1440, 41)), expected)
