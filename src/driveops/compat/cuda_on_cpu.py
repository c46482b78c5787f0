"""On a machine without a GPU, makes code that asks for CUDA run on the CPU.

`torch.cuda.is_available()` stays false, so that code which asks first takes its own CPU path.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.compat.adapter import Adapter
from driveops.compat.shared import mmdet_focal_loss

_TENSOR_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_ALSO_IN_TORCH_CPU = ("current_stream", "set_device", "stream", "synchronize")
_BACKWARD_PASSES = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_BEFORE_TORCHS_OWN = 15  # Among the loaders of stored tensors, of which CUDA's is the 20th.


def _on_cpu(device: Any) -> Any:
    """A bare number is a CUDA device too."""
    if isinstance(device, torch.device):
        return "cpu" if device.type == "cuda" else device
    is_cuda = type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda")
    return "cpu" if is_cuda else device


class _Redirection(torch.overrides.TorchFunctionMode):
    """A mode, since TorchScript and Dynamo know torch's functions by identity and would not recognise wrappers."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _on_cpu(kwargs["device"])}
        if func is Tensor.to and len(args) > 1:
            args = (args[0], _on_cpu(args[1]), *args[2:])
        elif func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace("torch.cuda.", "torch."), *args[2:])
        elif func in _BACKWARD_PASSES and hasattr(torch.overrides, "redispatch_function"):
            with self:  # torch leaves a mode for the length of a call, and this one runs the user's code.
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)


class _Stream(torch.cpu.Stream):
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        super().__init__(priority)

    def synchronize(self) -> None:
        """The CPU's work is done when its call returns."""


def _stay(tensor: Tensor, device: Any = None, non_blocking: bool = False, **layout: Any) -> Tensor:
    return tensor.to("cpu", **layout)


def _do_nothing(*_: Any) -> None:
    return None


def _first_device() -> int:
    return 0


def _leave_device_alone(context: Any, device: Any) -> None:
    context.idx = -1
    context.prev_idx = -1


def _load_on_cpu(storage: Any, location: str) -> Any:
    return storage if _on_cpu(location) == "cpu" else None


def _redirect() -> None:
    if torch.cuda.is_available():
        return
    warnings.warn("There is no GPU, so driveops runs what asks for CUDA on the CPU", stacklevel=4)
    changes: list[tuple[Any, str, Any]] = [
        (Tensor, "cuda", _stay),
        (Tensor, "pin_memory", _stay),
        (Tensor, "record_stream", _do_nothing),
        (torch.cuda, "current_device", _first_device),
        (torch.cuda.device, "__init__", _leave_device_alone),
        *[(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor")) for kind in _TENSOR_KINDS],
        (torch.cuda, "Stream", _Stream),
        # Wrapped, since Dynamo has a rule for each name, and refuses one function with two.
        *[(torch.cuda, name, functools.partial(getattr(torch.cpu, name))) for name in _ALSO_IN_TORCH_CPU],
    ]
    for holder, name, value in changes:
        setattr(holder, name, value)
    torch.serialization.register_package(_BEFORE_TORCHS_OWN, lambda storage: None, _load_on_cpu)
    _Redirection().__enter__()


ADAPTER = Adapter(
    name="cuda_on_cpu",
    by_default=False,
    patches={mmdet_focal_loss.MODULE: mmdet_focal_loss.mend},
    on_install=_redirect,
)
