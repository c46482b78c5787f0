"""One record describes an operator to the generic tests. Each family's `records.py` has a list named RECORDS."""

import dataclasses
import importlib
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from driveops.core.operator import OPERATORS


@dataclasses.dataclass(frozen=True)
class Record:
    """Arguments are dicts by name, with tensors on the CPU and floats in f32.

    Attributes:
        small: Takes a size from 1 to 4, and makes a few dozen elements at which the operator is smooth.
        cases: Makers by name, which between them reach every branch of the kernels.
        cpu_cases: The names of cases that are too slow for Triton's interpreter, and reach no other branch there.
        large: Enough work for several threads.
        typical: Makes a list of arguments with the channel counts of real models, for which the GPU kernels compile.
        empties: Makers of arguments that leave nothing to do.
        bad: (changes to ``small(2)``, exception, pattern of its message).
        differentiable: The arguments that get a gradient.
        coordinates: The arguments that may stay f32 beside half types.
        any_rank: The tensor arguments for which no rank is wrong.
        autocasts: Whether the result takes the autocast dtype.
        operator: The name of the `Operator` that does the work, if it is not the function's.
        on_gpu: Whether that has a Triton kernel.
        data_dependent: Whether some size depends on values, so that a GPU has to wait for the host.
        planned: Whether `driveops.plan` knows it.
        exact: Whether the outputs of every backend are equal, not just close.
    """

    function: Callable
    small: Callable[[int], dict]
    cases: dict[str, Callable[[], dict]]
    large: Callable[[], dict]
    typical: Callable[[], list[dict]]
    empties: list[Callable[[], dict]]
    bad: list[tuple[dict, type[Exception], str]]
    differentiable: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    any_rank: tuple[str, ...] = ()
    autocasts: bool = False
    cpu_cases: tuple[str, ...] = ()
    operator: str = ""
    on_gpu: bool = True
    data_dependent: bool = False
    planned: bool = True
    exact: bool = False

    @property
    def registered(self):
        return OPERATORS[self.operator or self.name]

    @property
    def name(self):
        return self.function.__name__

    def place(self, arguments, device, dtype=torch.float32, mixed=False):
        """With `mixed`, the coordinates stay f32."""

        def placed(name, value):
            if not isinstance(value, torch.Tensor):
                return value
            converts = value.is_floating_point() and not (mixed and name in self.coordinates)
            return value.to(device, dtype if converts else None)

        return {name: placed(name, value) for name, value in arguments.items()}

    def with_grad(self, arguments, wanted=None):
        wanted = self.differentiable if wanted is None else wanted
        return {
            name: value.detach().requires_grad_() if name in wanted and value is not None else value
            for name, value in arguments.items()
        }

    def run(self, arguments, wanted=None, function=None, restride=lambda grad: grad):
        """The outputs, then the gradients under a fixed incoming one."""
        arguments = self.with_grad(arguments, wanted)
        outputs = as_list((function or self.function)(**arguments))
        inputs = [value for value in arguments.values() if isinstance(value, torch.Tensor) and value.requires_grad]
        if not inputs:
            return outputs
        grad = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)).to(outputs[0])
        return [*outputs, *torch.autograd.grad(outputs[0], inputs, restride(grad))]

    def expected(self, arguments, **options):
        with driveops.backend("reference"):
            return self.run(arguments, **options)

    def operator_calls(self, arguments):
        """Each `torch.ops.driveops` overload that a forward and a backward pass reach, with its arguments."""
        with Calls() as calls:
            self.run(arguments)
        assert calls.seen
        return calls.seen

    def of_tensors(self, arguments):
        """The function of a dict of its tensors, with the other arguments as they are here; and that dict."""
        constants = {name: value for name, value in arguments.items() if not torch.is_tensor(value)}
        return lambda tensors: tuple(as_list(self.function(**constants, **tensors))), tensors_of(arguments)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "driveops":
            self.seen.append((func, [each.detach() if torch.is_tensor(each) else each for each in args]))
        return func(*args, **(kwargs or {}))


def tensors_of(arguments):
    return {name: value for name, value in arguments.items() if torch.is_tensor(value)}


def as_list(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def all_records():
    families = sorted(path.parent.name for path in Path(__file__).parent.glob("*/records.py"))
    return [record for family in families for record in importlib.import_module(f"tests.ops.{family}.records").RECORDS]


def each_record_with(quality):
    return pytest.mark.parametrize("record", list(filter(quality, all_records())), ids=lambda record: record.name)


def each_record(test):
    return each_record_with(lambda record: True)(test)


def each_differentiable(test):
    return each_record_with(lambda record: record.differentiable)(test)
