"""What every entry point of an extension must do. One that has no sample in `entry_points.py` fails."""

import numpy as np
import pytest
import torch

from tests.compat.entry_points import Output, entry_points, samples
from tests.support import assert_close, assert_equal

REFUSALS = (ValueError, TypeError, IndexError, RuntimeError)
SIZED_BY_THEIR_OUTPUT = ("stack_group_points_backward", "roi_align_rotated_backward")
FUNCTIONS = entry_points()
pytestmark = pytest.mark.parametrize("name", FUNCTIONS)


@pytest.fixture(scope="module")
def calls():
    return samples()


def fresh(call, change=torch.clone):
    tensors = [each.tensor if isinstance(each, Output) else each for each in call.arguments]
    return [change(each) if torch.is_tensor(each) else each for each in tensors]


def output_places(call):
    return [place for place, each in enumerate(call.arguments) if isinstance(each, Output)]


def results(name, call, arguments, named=None):
    """What it writes and what it returns."""
    returned = FUNCTIONS[name](*arguments, **(named or call.named))
    if type(returned) is int:
        returned = torch.tensor(returned)
    elif type(returned) is str:
        returned = torch.tensor(list(returned.encode()))
    if name == "pixel_group":
        returned = torch.tensor([number for group in returned for number in group])
    returned = [] if returned is None else [returned] if torch.is_tensor(returned) else returned
    return [*[arguments[place] for place in output_places(call)], *map(torch.as_tensor, returned)]


def with_gaps(tensor):
    """The same values with the axes reversed in memory and a gap after each element, so no two axes can be merged."""
    memory = tensor.new_zeros((*tensor.shape[::-1], 2))
    return memory[..., 0].permute(tuple(range(tensor.dim()))[::-1]).copy_(tensor)


def test_any_strides(name, calls):
    assert calls[name]
    for call in calls[name]:
        expected = results(name, call, fresh(call))
        assert expected
        assert all(each.any() for each in expected)
        assert_close(results(name, call, fresh(call, with_gaps)), expected)


def test_inference_mode(name, calls):
    for call in calls[name]:
        expected = results(name, call, fresh(call))
        with torch.inference_mode():
            assert_equal(results(name, call, fresh(call)), expected)


def test_numpy_numbers(name, calls):
    def converted(value):
        return np.array(value)[()] if type(value) in (int, float, list) else value

    for call in calls[name]:
        named = {key: converted(value) for key, value in call.named.items()}
        assert_equal(results(name, call, list(map(converted, fresh(call))), named), results(name, call, fresh(call)))


def test_a_refusal_comes_before_any_write(name, calls):
    def unfit_forms(output):
        with torch.inference_mode():
            inference_tensor = output.clone()
        yield inference_tensor
        if output.dim():
            yield output[: min(1, len(output) - 1)].clone()
            yield output.new_zeros(()).expand_as(output)

    for call in calls[name]:
        for place in output_places(call):
            for unfit in unfit_forms(call.arguments[place].tensor):
                arguments = fresh(call)
                arguments[place] = unfit
                if name in SIZED_BY_THEIR_OUTPUT and unfit.shape != call.arguments[place].tensor.shape:
                    unfit.resize_(len(unfit), 1)  # Its rows are the only word on how many there are.
                with pytest.raises(REFUSALS):
                    FUNCTIONS[name](*arguments, **call.named)
                assert not any(arguments[each].any() for each in output_places(call))


def wild_forms(value):
    if type(value) in (int, float):
        yield from (type(value)(number) for number in (0, -3, 2**40))
    elif torch.is_tensor(value):
        for axis, size in enumerate(value.shape):
            yield from (value.narrow(axis, 0, length).clone() for length in {0, size // 2})
        numbers = (torch.nan, -1e30, 1e30) if value.is_floating_point() else (-1, -(2**31), 2**31 - 1)
        yield from (torch.full_like(value, number) for number in numbers)
        yield -value


def test_wild_arguments_raise_or_give_a_result(name, calls):
    """A crash ends the run, and `make test-bounds` also catches the stray reads that would not crash."""
    for call in calls[name]:
        expected = results(name, call, fresh(call))
        for place, value in [*enumerate(fresh(call)), *call.named.items()]:
            for wild in wild_forms(value):
                arguments, named = fresh(call), dict(call.named)
                (named if place in named else arguments)[place] = wild
                try:
                    FUNCTIONS[name](*arguments, **named)
                except REFUSALS as error:
                    assert "allocate" not in str(error)  # noqa: PT017
        assert_equal(results(name, call, fresh(call)), expected)
