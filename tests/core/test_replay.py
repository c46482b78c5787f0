"""Whatever can change a call's course still does once that kind of call is being replayed."""

import math
import os
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.overrides import TorchFunctionMode

import driveops
from driveops.core import replay
from driveops.core.plan import SERIAL
from driveops.cpu.kernel import kernel
from tests.ops.record import Calls
from tests.support import assert_equal, run_python, threads


@pytest.fixture
def worked_out(monkeypatch):
    """The plans of the launches that were not replayed."""
    plans = []
    launch = kernel.__call__
    monkeypatch.setattr(kernel, "__call__", lambda self, plan, *rest: plans.append(plan) or launch(self, plan, *rest))
    return plans


def repeat(function, *arguments, **named):
    for _ in range(replay.CALLS_BEFORE_RECORDING + 2):
        function(*arguments, **named)


def pair(*shape):
    return torch.randn(shape), torch.randn(shape)


def assert_adds(x, y):
    result, expected = driveops.add_relu(x, y), torch.relu(x + y)
    assert_equal(result, expected)
    return result


def boxes(count):
    return torch.rand(count, 7) * 3 + 0.5


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (driveops.add_relu, lambda: pair(4, 16)),
        (driveops.add_relu_, lambda: pair(4, 16)),
        (driveops.max_pool2d, lambda: (torch.randn(1, 4, 8, 8),)),
        (driveops.box_iou_bev, lambda: (boxes(20), boxes(20))),
        (driveops.nms_bev, lambda: (boxes(20), torch.rand(20), 0.3)),
        (driveops.roi_point_pool3d, lambda: (torch.rand(30, 4) * 4, torch.rand(30, 2), boxes(3), 5)),
        (driveops.points_in_boxes, lambda: (torch.rand(30, 4) * 4, boxes(20))),
    ],
)
def test_a_repeated_call_is_not_worked_out_again(function, make, worked_out):
    repeat(function, *make())
    worked_out.clear()
    arguments = make()
    with driveops.backend("reference"):
        expected = function(arguments[0].clone(), *arguments[1:])
    torch.testing.assert_close(function(*arguments), expected)
    assert worked_out == []


def test_a_plain_call_finds_its_replay_without_describing_its_tensors(monkeypatch):
    repeat(driveops.add_relu, *pair(4, 16))
    monkeypatch.setattr(replay, "_kind_of", lambda *_: pytest.fail("it went the ordinary way"))
    assert_adds(*pair(4, 16))


def test_a_list_that_is_edited_after_a_recording():
    x, size = torch.ones(6), [2, 3]
    repeat(replay.run_operators, torch.reshape, x, size)
    size.reverse()
    assert replay.run_operators(torch.reshape, x, size).shape == (3, 2)


def test_other_dtypes_strides_and_devices():
    x, y = pair(8, 8)
    repeat(driveops.add_relu, x, y)
    assert_adds(x.double(), y.double())
    assert_adds(x.T, y)
    assert_adds(x, y[:1].expand(8, 8))
    assert_adds(x, x)
    assert_adds(x._neg_view(), y)
    assert_adds(x, y._neg_view())
    assert_adds(x.view(4, 16), y.view(4, 16))
    assert driveops.add_relu(x, y.clone().requires_grad_()).requires_grad
    assert driveops.add_relu(x.to("meta"), y.to("meta")).is_meta
    with pytest.raises(ValueError, match="y is on meta"):
        driveops.add_relu(x, y.to("meta"))
    with pytest.raises(TypeError, match="y must have dtype"):
        driveops.add_relu(x, y.int())


def test_one_tensor_as_both_arguments_is_not_taken_for_the_rule():
    x, y = pair(8)
    repeat(driveops.add_relu, x, x)
    assert_adds(x, y)


def test_results_do_not_share_memory():
    repeat(driveops.add_relu, *pair(8))
    results = [assert_adds(*pair(8)) for _ in range(3)]
    assert len({each.data_ptr() for each in results}) == 3


def test_overlapping_operands_in_place():
    repeat(driveops.add_relu_, *pair(40))
    memory = torch.randn(41)
    expected = torch.relu(memory[1:] + memory[:-1])
    assert_equal(driveops.add_relu_(memory[1:], memory[:-1]), expected)


def test_the_backend_the_platform_and_the_thread_count(worked_out, monkeypatch):
    x, y = pair(100_000)
    with threads(1):
        repeat(driveops.add_relu, x, y)
        worked_out.clear()
        with driveops.platform("ascend910b"):
            assert_adds(x, y)
        with threads(2):
            assert_adds(x, y)
        assert [len(plan.shares) for plan in worked_out] == [48, 2]
        monkeypatch.setattr(kernel, "_start", lambda *_: pytest.fail("a kernel ran"))
        with driveops.backend("reference"):
            assert_adds(x, y)


def test_the_memory_limit():
    a, b = boxes(20), boxes(20)
    repeat(driveops.box_iou_bev, a, b)
    driveops.set_memory_limit(1e-7)
    try:
        with pytest.raises(ValueError, match="set_memory_limit"):
            driveops.box_iou_bev(a, b)
    finally:
        driveops.set_memory_limit(None)


def test_grad_mode_and_inference_mode():
    x, y = pair(8)
    repeat(driveops.add_relu, x, y)
    with torch.inference_mode():
        assert driveops.add_relu(x, y).is_inference()
    x.requires_grad_()
    with torch.no_grad():
        assert not driveops.add_relu(x, y).requires_grad
    assert_equal(torch.autograd.grad(driveops.add_relu(x, y).sum(), x)[0], (x + y > 0).float())


def test_autocast():
    a, b = boxes(5).bfloat16(), boxes(5).bfloat16()
    repeat(driveops.box_iou_bev, a, b)
    with torch.autocast("cpu"):
        assert driveops.box_iou_bev(a, b).dtype is torch.float32


def test_modes_and_subclasses():
    class Marked(torch.Tensor):
        pass

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen = []
    x, y = pair(8)
    repeat(driveops.add_relu, x, y)
    with Functions():
        driveops.add_relu(x, y)
    with Calls() as calls:
        driveops.add_relu(x, y)
    assert torch.ops.driveops.add_relu.default in seen
    assert [func for func, _ in calls.seen] == [torch.ops.driveops.add_relu.default]
    assert type(assert_adds(x.as_subclass(Marked), y)) is Marked


def test_values_are_still_checked():
    logits = torch.randn(3, 2)
    repeat(driveops.sigmoid_focal_loss, logits, torch.tensor([0, 1, 2]))
    with pytest.raises(ValueError, match="target must be at most C"):
        driveops.sigmoid_focal_loss(logits, torch.tensor([0, 1, 3]))


def test_other_numbers_in_a_listed_argument():
    def split(values, counts):
        return values[: counts.tolist()[0]].clone()

    values = torch.arange(5.0)
    repeat(replay.run, split, (values, torch.tensor([2, 3])))
    assert replay.run(split, (values + 1, torch.tensor([2, 3]))).tolist() == [1, 2]
    assert replay.run(split, (values, torch.tensor([1, 4]))).tolist() == [0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.new_zeros(int(x[0])),
        lambda x: x.new_zeros(x[0]),
        lambda x: torch.zeros(x[0]),
        lambda x: x[: x[0]],
        lambda x: x[x[0]].clone(),
        lambda x: x[x > 1],
        lambda x: x.repeat_interleave(x),
        lambda x: torch.tensor(x.cumsum(0).tolist()),
        lambda x: torch.tensor(x.numpy().tolist()),
        lambda x: torch.tensor(x.data_ptr()),
    ],
)
def test_a_call_that_looks_at_values_or_addresses_is_not_replayed(function):
    recorded, other = torch.tensor([1, 2, 3]), torch.tensor([2, 0, 1])
    repeat(replay.run, function, (recorded,))
    assert_equal(replay.run(function, (other,)), function(other))


def test_what_a_kernel_reports_in_an_array_is_still_read():
    def holds_a_negative(values):
        found = array("q", [0])
        _find_negative(SERIAL, values, len(values), found)
        return bool(found[0])

    repeat(replay.run, holds_a_negative, (torch.ones(3),))
    assert replay.run(holds_a_negative, (-torch.ones(3),))


@kernel
def _find_negative(share, values, count, found):
    for at in range(count):
        if values[at] < 0:
            found[0] = 1


def test_the_sign_of_a_zero():
    def filled(x, value):
        return torch.full_like(x, value)

    repeat(replay.run, filled, (torch.ones(1), 0.0))
    assert math.copysign(1, replay.run(filled, (torch.ones(1), -0.0)).item()) == -1
    assert math.copysign(1, replay.run_operators(filled, torch.ones(1), -0.0).item()) == -1


def test_a_replay_loads_nothing_beyond_a_strided_tensor(monkeypatch):
    """The recorded tensor has storage to spare after its end, and a later one need not."""
    frames = []
    start = kernel._start
    monkeypatch.setattr(kernel, "_start", lambda *launch: frames.append(list(launch[3])) or start(*launch))
    roomy = torch.randn(1000, 8)[:3, :5]
    repeat(driveops.add_relu, roomy, torch.randn(3, 5))
    tight = torch.randn(21).as_strided((3, 5), (8, 1))
    assert_adds(tight, torch.randn(3, 5))
    assert frames[-1][frames[-1].index(tight.data_ptr()) + 1] == 21


def test_ever_new_sizes_neither_pile_up_nor_push_out_a_replay(monkeypatch, worked_out):
    monkeypatch.setattr(replay, "MOST_KINDS", 8)
    repeat(driveops.add_relu, *pair(2, 2))
    for size in range(1, 40):
        assert_adds(*pair(size))
    assert len(replay._calls) <= 8
    assert len(replay._replays) == 1
    worked_out.clear()
    assert_adds(*pair(2, 2))
    assert worked_out == []


def test_threads_share_a_replay():
    jobs = [(boxes(20), boxes(20)) for _ in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: driveops.box_iou_bev(*job), jobs))
    with driveops.backend("reference"):
        torch.testing.assert_close(results[::10], [driveops.box_iou_bev(*job) for job in jobs[::10]])


FORK = """
import os, torch, driveops
torch.set_num_threads(2)
x, y = torch.randn(2, 100_000)
expected = torch.relu(x + y).tolist()
for _ in range(driveops.core.replay.CALLS_BEFORE_RECORDING + 2):
    driveops.add_relu(x, y)
if os.fork() == 0:
    os._exit(driveops.add_relu(x, y).tolist() != expected)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_replays_without_its_parents_threads():
    assert run_python("-c", FORK) == "0\n"
