"""`torch.ops.driveops` checks its own arguments: a saved program calls it without the public functions."""

import math

import pytest
import torch

import driveops
from driveops.bench.other_calls import operator_of, other_calls
from driveops.bench.samples import seeded
from driveops.core.operator import OPERATORS
from tests.ops.record import all_records, as_list, each_record
from tests.support import assert_close, deterministic

HUGE = 2**40


def spoilt_tensors(tensor):
    yield from (tensor[None], tensor.new_zeros(()), tensor.to(torch.complex64))
    yield tensor.double() if tensor.is_floating_point() else tensor.to(torch.int16)
    for axis, size in enumerate(tensor.shape):
        yield from (tensor.narrow(axis, 0, length) for length in {0, 1, size - 1} if 0 <= length < size)
        yield torch.cat((tensor, tensor), dim=axis)
    if not tensor.is_floating_point() and tensor.dtype is not torch.bool:
        yield from (torch.full_like(tensor, wild) for wild in (-2, torch.iinfo(tensor.dtype).max))


def spoilt(value):
    if torch.is_tensor(value):
        yield from spoilt_tensors(value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, (int, float)):
        yield from (-1, 0, value + 1, HUGE) if isinstance(value, int) else (-1.0, math.nan, math.inf)
    elif isinstance(value, str):
        yield "other"
    elif isinstance(value, list):
        yield from ([], value[:1], value[:-1], value * 2)
        yield from ([first, *value[1:]] for first in spoilt(value[0]))


def spoilt_calls(operator, arguments):
    for position, (parameter, value) in enumerate(zip(operator._schema.arguments, arguments, strict=True)):
        for other in (*spoilt(value), *[None] * ("Optional" in str(parameter.type))):
            yield parameter.name, [*arguments[:position], other, *arguments[position + 1 :]]
    # All the lists cut short together, since one alone may be caught by its neighbours.
    yield "lists", [each[:1] if isinstance(each, list) and len(each) == 3 else each for each in arguments]


def outcome(operator, arguments, backend):
    arguments = [each.clone() if torch.is_tensor(each) else each for each in arguments]
    try:
        with driveops.backend(backend), deterministic():
            result = operator(*arguments)
            return as_list(arguments[0] if result is None else result)
    except (ValueError, TypeError):
        return None


def has_undefined_values(operator, name):
    """Lists and tables that contradict themselves give no stray access, but each backend reads them its own way."""
    is_listed = name in ("order", "starts", "table", "winners", "output", "divisor")
    return is_listed or (operator.__name__.startswith("sum_links") and name == "targets")


def assert_refused_or_as_the_reference(operator, arguments):
    for name, call in spoilt_calls(operator, arguments):
        result, expected = outcome(operator, call, "auto"), outcome(operator, call, "reference")
        assert (result is None) == (expected is None), (operator, name, call)
        if result and not has_undefined_values(operator, name):
            assert_close([each.float() for each in result], [each.float() for each in expected])


@each_record
def test_spoilt_arguments(record):
    for operator, arguments in record.operator_calls(record.small(2)):
        assert_refused_or_as_the_reference(operator, arguments)


OTHER_CALLS = seeded(other_calls)


@pytest.mark.parametrize("name", OTHER_CALLS)
def test_spoilt_arguments_of_the_others(name):
    assert_refused_or_as_the_reference(operator_of(name).overload, OTHER_CALLS[name])


def test_the_records_reach_every_operator():
    reached = {each.__name__ for record in all_records() for each, _ in record.operator_calls(record.small(2))}
    others = {name for name in OPERATORS if f"{name}.default" not in reached and not name.endswith("_symbolic")}
    assert others == {operator_of(label).name for label in OTHER_CALLS}


CELLS, WINDOW = torch.tensor([[0, 1, 1, 1]]).int(), ([3] * 3, [1] * 3, [1] * 3, [1] * 3)
NO_WIDTH, ONE = torch.ones(1, 0), torch.zeros(1).long()
REFUSED = [
    ("kernel_size must hold 3", "sparse_neighbours", (CELLS, CELLS, [1, 3, 3, 3], [3], [1], [1], [1])),
    ("sizes must hold 4", "sparse_output_cells", (CELLS, [3], *WINDOW)),
    ("rows asks for", "sparse_transpose", (CELLS, HUGE)),
    ("the largest index, asks for", "scatter_reduce", (NO_WIDTH, ONE, HUGE, "sum")),
    ("the largest index, asks for", "scatter_argmax", (NO_WIDTH, ONE, HUGE)),
    ("size asks for", "sum_links", (NO_WIDTH, None, None, ONE, None, None, HUGE)),
    ("iou_threshold must be from", "nms_bev_symbolic", (torch.ones(1, 5), torch.ones(1), None, torch.tensor(2.0))),
]


@pytest.mark.parametrize(("message", "name", "arguments"), REFUSED, ids=[name for _, name, _ in REFUSED])
def test_refused(message, name, arguments):
    with pytest.raises(ValueError, match=message):
        getattr(torch.ops.driveops, name)(*arguments)
