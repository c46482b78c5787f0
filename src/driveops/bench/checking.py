"""One operator against its reference, on its sample arguments."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.bench.other_calls import operator_of
from driveops.bench.samples import each_call
from driveops.core import comparison, settings
from driveops.ops._shared.samples import Arguments, Samples


class Outcome(NamedTuple):
    """The largest difference of any result or gradient, and what is wrong if anything is."""

    difference: float
    fault: str | None = None


def check(samples: Samples, dtype: torch.dtype, device: torch.device) -> Outcome:
    """The reference runs on the CPU. On a GPU each kernel also has its trial, and none may fall back."""
    worst = 0.0
    for arguments in each_call(samples, dtype):
        outcome = _compare(samples, arguments, device)
        if outcome.fault:
            return outcome
        worst = max(worst, outcome.difference)
    return Outcome(worst)


def check_call(label: str, values: list[Any], device: torch.device) -> Outcome:
    """As `check`, for one call of an operator with no samples."""
    operator = operator_of(label)

    def call(**arguments: Any) -> Any:
        copies = [each.clone() if isinstance(each, Tensor) else each for each in arguments.values()]
        result = operator.call(*copies)
        return copies[0] if result is None else result  # It worked in place.

    arguments = dict(zip([each.name for each in operator.schema.parameters], values, strict=True))
    return _compare(Samples(call, small=lambda _: arguments, cases={}), arguments, device)


def _compare(samples: Samples, arguments: Arguments, device: torch.device) -> Outcome:
    expected = samples.expected(arguments)
    moved = {name: each.to(device) if isinstance(each, Tensor) else each for name, each in arguments.items()}
    try:
        with settings.applied(settings.current()._replace(guard="strict")):
            difference = comparison.difference(samples.run(moved), expected)
    except Exception as error:  # Whatever it is, the report should hold it, and the other operators too.
        return Outcome(torch.inf, f"{type(error).__name__}: {error}")
    tolerance = comparison.tolerance_for([each for each in arguments.values() if isinstance(each, Tensor)])
    if difference > tolerance:
        return Outcome(difference, f"off by {difference:.2g} of the largest value, where {tolerance:.2g} is allowed")
    return Outcome(difference)
