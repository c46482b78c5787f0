"""`torch.jit.trace`, which shows a size as a tensor, but records an operator's integer arguments as constants."""

import functools
from typing import Any

import torch
from torch import Tensor


def call_traced(overload: Any, arguments: tuple[Any, ...]) -> Any:
    """Calls an operator so that the trace follows the sizes among its arguments."""
    arguments = tuple(_joined(argument) for argument in arguments)
    parameters = zip(overload._schema.arguments, arguments, strict=True)
    is_size = tuple(isinstance(value, Tensor) and "Tensor" not in str(each.type) for each, value in parameters)
    return (_with_tensors_for_sizes(overload, is_size) if any(is_size) else overload)(*arguments)


def _joined(argument: Any) -> Any:
    """A list that holds a traced size becomes one tensor."""
    if isinstance(argument, (tuple, list)) and any(isinstance(each, Tensor) for each in argument):
        return torch.stack([each if isinstance(each, Tensor) else torch.full((), each) for each in argument])
    return argument


@functools.cache
def _with_tensors_for_sizes(overload: Any, is_size: tuple[bool, ...]) -> Any:
    """The operator behind a line of TorchScript that reads the sizes. A trace keeps such a function as it is."""
    parameters, arguments = [], []
    for parameter, comes_as_tensor in zip(overload._schema.arguments, is_size, strict=True):
        name, kind = parameter.name, parameter.type.annotation_str
        parameters.append(f"{name}: {'Tensor' if comes_as_tensor else kind}")
        reading = f"int({name})" if kind == "int" else f"torch.jit.annotate({kind}, {name}.tolist())"
        arguments.append(reading if comes_as_tensor else name)
    operator = overload._schema.name.replace("::", ".")
    source = f"def call({', '.join(parameters)}):\n    return torch.ops.{operator}({', '.join(arguments)})\n"
    unit = torch.jit.CompilationUnit(source)
    # Only a function with a qualified name of its own can be saved with the trace.
    variant = "".join(str(int(flag)) for flag in is_size)
    return unit.create_function(f"__torch__.{operator}_{variant}", unit.call.graph)
