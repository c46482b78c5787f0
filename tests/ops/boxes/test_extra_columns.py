"""Columns after the seventh, such as a velocity, change no result and cost no launch."""

import pytest
import torch

import driveops
from tests.gpu.counting import counting
from tests.ops.boxes.records import RECORDS as BOX_RECORDS
from tests.ops.record import as_list
from tests.ops.roi.records import RECORDS as ROI_RECORDS
from tests.support import assert_equal, deterministic

BOXES = ("a", "b", "boxes")
TAKING_BOXES = [
    record
    for record in BOX_RECORDS + ROI_RECORDS
    if record.is_public and any(name in BOXES and value.shape[-1] == 7 for name, value in record.small(1).items())
]
each_function = pytest.mark.parametrize("record", TAKING_BOXES, ids=lambda record: record.name)


def with_extras(boxes, count=2):
    return torch.nn.functional.pad(boxes, (0, count), value=torch.nan)


def widened(arguments):
    return {name: with_extras(value) if name in BOXES else value for name, value in arguments.items()}


def assert_ignored(record, arguments):
    expected = record.run(arguments)
    if "a" in arguments:
        expected[1:] = [torch.nn.functional.pad(gradient, (0, 2)) for gradient in expected[1:]]
    assert_equal(record.run(widened(arguments)), expected)


@each_function
def test_kernels(record, device):
    with deterministic():
        assert_ignored(record, record.place(record.small(3), device))


@each_function
def test_references(record):
    with driveops.backend("reference"):
        assert_ignored(record, record.small(3))


@each_function
@pytest.mark.gpu_only
@pytest.mark.slow
def test_launches(record, device):
    arguments = record.with_grad(widened(record.place(record.small(2), device)))
    with counting() as forward:
        output = as_list(record.function(**arguments))[0]
    forward.assert_within(*record.budget)
    if "a" in arguments:
        grad = torch.ones_like(output)
        with counting() as backward:
            torch.autograd.grad(output, (arguments["a"], arguments["b"]), grad)
        backward.assert_within(record.backward_launches, waits=0)


def test_the_two_sets_may_differ_in_width(device):
    a = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]], device=device)
    b = torch.tensor([[1.0, 0, 4, 2, 0]], device=device)
    assert driveops.box_overlap_bev(with_extras(a, 3), b, aligned=True).tolist() == [6]


def test_nms_without_the_yaw(device):
    crossed = with_extras(torch.tensor([[0.0, 0, 0, 8, 1, 1, 0], [0, 0, 0, 8, 1, 1, 1.5]], device=device))
    scores = torch.tensor([1.0, 2], device=device)
    assert driveops.nms_bev(crossed, scores, 0.5).tolist() == [1, 0]
    assert driveops.nms_bev(crossed, scores, 0.5, rotated=False).tolist() == [1]
