"""Which backend serves a call, and where an operator's kernels are found."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import first_use, settings
from driveops.core.exporting import is_exporting_onnx

DESCRIPTIONS = {"cpu": "Numba kernel", "gpu": "Triton kernel", "reference": "plain PyTorch"}
_OLDEST_GPU = (7, 0)  # V100. Triton has never built for an earlier one.


class Backends(NamedTuple):
    """What an operator has besides its reference, which serves wherever a field is None.

    Each field names the module of `package` that has a function named as the operator. It is imported on first use.

    Attributes:
        cpu: ``name(output, *arguments)`` fills the output with Numba kernels.
        gpu: The same with Triton kernels. The package's ``gpu_trials`` has a `Trial` of that name, and for
            `driveops.plan` its ``gpu_plan`` has ``name(platform, …)``.
        onnx: ``name(*arguments)`` returns the result, in operators that ONNX has. Without it, exporting raises.
    """

    package: str
    cpu: str | None = None
    gpu: str | None = None
    onnx: str | None = None

    def find(self, backend: str, name: str) -> Callable[..., Any] | None:
        """None if that backend is not declared. One that is declared and missing is an error."""
        module = getattr(self, backend, None)
        return None if module is None else load_function(f"{self.package}.{module}", name)


ONLY_THE_REFERENCE = Backends("")


def choose(arguments: tuple[Any, ...]) -> str:
    """The backend for a call, whose first argument is a tensor."""
    first, wanted = arguments[0], settings.current().backend
    if first.is_cpu and wanted in ("auto", "triton"):
        return "cpu"
    if wanted == "reference" or any(isinstance(each, Tensor) and each.dtype is torch.float64 for each in arguments):
        return "reference"
    return "gpu" if wanted == "interpreter" or _triton_serves(first.device, wanted == "triton") else "reference"


def is_on_gpu(tensor: Tensor) -> bool:
    """Whether a function should call the operators that suit a GPU. Either answer gives the same results.

    Dynamo cannot read the settings that `choose` follows, so a compiled function goes by the device alone.
    """
    if torch.compiler.is_compiling():
        return tensor.is_cuda and not is_exporting_onnx()
    return choose((tensor,)) == "gpu"


@functools.cache
def load_function(module: str, name: str) -> Any:
    function = getattr(first_use.run(importlib.import_module, module), name, None)
    if function is None:
        raise NotImplementedError(f"the operator {name} is declared to be in {module}, which has no such function")
    return function


@functools.cache
def _triton_serves(device: torch.device, on_any_device: bool) -> bool:
    """An older GPU gets those kernels that build for it, since the guard finds out which do."""
    if on_any_device:
        return device.type != "meta"
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return False
    return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= _OLDEST_GPU
