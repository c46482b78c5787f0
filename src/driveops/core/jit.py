"""`torch.jit.trace`, which shows a size as a tensor, but records an operator's integer arguments as constants."""

import functools
from typing import Any

import torch
from torch import Tensor

from driveops.core.schema import Schema


def call_traced(schema: Schema, arguments: tuple[Any, ...]) -> Any:
    """Calls an operator so that the trace follows the sizes among its arguments."""
    arguments = tuple(_joined(argument) for argument in arguments)
    pairs = zip(schema.parameters, arguments, strict=True)
    is_size = tuple(isinstance(value, Tensor) and "Tensor" not in parameter.type for parameter, value in pairs)
    function = _with_tensors_for_sizes(schema, is_size) if any(is_size) else getattr(torch.ops.driveops, schema.name)
    return function(*arguments)


def _joined(argument: Any) -> Any:
    """A list that holds a traced size becomes one tensor."""
    if isinstance(argument, (tuple, list)) and any(isinstance(each, Tensor) for each in argument):
        return torch.stack([each if isinstance(each, Tensor) else torch.full((), each) for each in argument])
    return argument


@functools.cache
def _with_tensors_for_sizes(schema: Schema, is_size: tuple[bool, ...]) -> Any:
    """The operator behind a line of TorchScript that reads the sizes. A trace keeps such a function as it is."""
    parameters = []
    arguments = []
    for (schema_type, name), comes_as_tensor in zip(schema.parameters, is_size, strict=True):
        kind = _annotation(schema_type)
        reading = f"int({name})" if kind == "int" else f"torch.jit.annotate({kind}, {name}.tolist())"
        parameters.append(f"{name}: {'Tensor' if comes_as_tensor else kind}")
        arguments.append(reading if comes_as_tensor else name)
    unit = torch.jit.CompilationUnit(
        f"def call({', '.join(parameters)}):\n    return torch.ops.driveops.{schema.name}({', '.join(arguments)})\n"
    )
    # Only a function with a qualified name of its own can be saved with the trace.
    variant = "".join(str(int(flag)) for flag in is_size)
    return unit.create_function(f"__torch__.driveops.{schema.name}_{variant}", unit.call.graph)


def _annotation(schema_type: str) -> str:
    if schema_type.endswith("[]"):
        return f"List[{_annotation(schema_type.removesuffix('[]'))}]"
    if schema_type.endswith("?"):
        return f"Optional[{_annotation(schema_type.removesuffix('?'))}]"
    return "int" if schema_type == "SymInt" else schema_type
