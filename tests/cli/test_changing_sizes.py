"""The benchmark's calls whose sizes follow a scan."""

import pytest
import torch

from driveops.bench.passes import make_changing_call
from driveops.bench.workloads import adapters


def weigh(rows, factor, weights):
    return rows * factor * weights[:, None]


@pytest.mark.parametrize("which", ["forward", "train", "backward"])
def test_the_first_call_is_whole_and_the_others_lose_a_few_rows(which):
    arguments = (torch.randn(500, 2), 3, torch.randn(500))
    call = make_changing_call(weigh, arguments, which, torch.randn(500, 2), (0, 2))
    sizes = [len(call()[0]) for _ in range(4)]
    assert sizes[0] == 500
    assert len(set(sizes)) == 4
    assert min(sizes) >= 489


def test_a_gradient_keeps_its_rows_and_layout():
    grad = torch.randn(500, 2)
    call = make_changing_call(weigh, (torch.randn(500, 2), 1, torch.ones(500)), "train", grad, (0, 2))
    for _ in range(3):
        output, found, _ = call()
        assert torch.equal(found, grad[: len(output)])


def test_calls_that_hold_memory_are_few():
    graphs = []
    make_changing_call(lambda rows: graphs.append(rows) or rows * 2, (torch.ones(9000),), "backward", None, (0,))
    assert 1 < len(graphs) <= 4


def test_no_call_loses_its_only_row():
    call = make_changing_call(torch.neg, (torch.ones(1),), "forward", None, (0,))
    assert [len(call()[0]) for _ in range(3)] == [1, 1, 1]


def test_each_adapter_row_has_the_native_call_as_a_yardstick():
    for workload in adapters.WORKLOADS:
        assert "adapter" in workload.case
        assert [peer.name for peer in workload.peers if peer.yardstick] == ["native"]
