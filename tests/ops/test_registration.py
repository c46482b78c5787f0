"""What holds for every operator as a citizen of torch."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from tests.ops.record import all_records, as_list
from tests.support import assert_close

RECORDS = all_records()
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
each_differentiable = pytest.mark.parametrize(
    "record", [each for each in RECORDS if each.differentiable], ids=lambda record: record.name
)


def test_every_public_operator_has_a_record():
    helpers = {
        "add_relu_",
        "accelerate",
        "backend",
        "compat",
        "bev_groups",
        "frustum_cells",
        "flatten_feature_maps",
        "nn",
        "plan",
        "platform",
        "split_offset_mask",
        "voxel_grid_size",
    }
    functions = {name for name in driveops.__all__ if name.islower()} - helpers
    assert functions <= {record.name for record in RECORDS}


def as_function_of_tensors(record):
    arguments = record.with_grad(record.place(record.small(2), "cpu", torch.float64))

    def function(*tensors):
        return as_list(record.function(**arguments | dict(zip(record.differentiable, tensors, strict=True))))[0]

    return function, tuple(arguments[name] for name in record.differentiable)


@each_differentiable
def test_gradcheck(record):
    assert torch.autograd.gradcheck(*as_function_of_tensors(record))


@each_differentiable
def test_second_derivatives(record):
    assert torch.autograd.gradgradcheck(*as_function_of_tensors(record), fast_mode=True)


@each_differentiable
def test_forward_mode(record):
    function, inputs = as_function_of_tensors(record)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, check_backward_ad=False)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "driveops":
            self.seen.append((func, [each.detach() if torch.is_tensor(each) else each for each in args]))
        return func(*args, **(kwargs or {}))


@each_record
def test_opcheck(record):
    with Calls() as calls:
        record.run(record.small(2))
    assert calls.seen
    for operator, arguments in calls.seen:
        if operator is record.registered.overload and record.differentiable:
            arguments = [a.requires_grad_() if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments]
        torch.library.opcheck(operator, tuple(arguments))


@each_record
def test_compiles_once_for_all_sizes(record):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda **named: record.function(**named), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        for size, stance in ((3, "default"), (4, "fail_on_recompile")):
            arguments = record.small(size)
            with torch.compiler.set_stance(stance):
                assert_close(record.run(arguments, function=compiled), record.run(arguments))


@each_record
def test_exports(record):
    def tensors_of(arguments):
        return {name: value for name, value in arguments.items() if torch.is_tensor(value)}

    class Model(torch.nn.Module):
        def forward(self, tensors):
            return record.function(**constants | tensors)

    arguments = record.small(3)
    constants = {name: value for name, value in arguments.items() if not torch.is_tensor(value)}
    shapes = {name: [torch.export.Dim.AUTO] * tensor.dim() for name, tensor in tensors_of(arguments).items()}
    program = torch.export.export(Model(), (tensors_of(arguments),), dynamic_shapes=(shapes,))
    assert f"driveops.{record.registered.name}" in str(program.graph)
    other = record.small(4)
    assert_close(as_list(program.module()(tensors_of(other))), as_list(record.function(**other)))


@each_record
def test_bad_arguments_are_named(record):
    for changes, exception, pattern in record.bad:
        for backend in ("auto", "reference"):
            with driveops.backend(backend), pytest.raises(exception, match=pattern):
                record.function(**record.small(2) | changes)


@each_record
def test_every_tensor_is_checked(record):
    arguments = record.small(2)
    tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
    for name, tensor in tensors.items():
        wrong = [(TypeError, tensor.numpy()), (TypeError, tensor.to(torch.complex64))]
        wrong += [(ValueError, tensor[None, None, None])] * (name not in record.any_rank)
        for exception, value in wrong:
            with pytest.raises(exception, match=rf"\b{name}\b"):
                record.function(**arguments | {name: value})
        if len(tensors) > 1:
            with pytest.raises(ValueError, match=rf"(?=.*\b{name}\b)(?=.*\bmeta\b)(?=.*\bcpu\b)"):
                record.function(**arguments | {name: tensor.to("meta")})
