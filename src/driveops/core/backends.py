"""Which backend serves a call, and where an operator's kernels are found."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.core import first_use, settings

DESCRIPTIONS = {"cpu": "Numba kernel", "gpu": "Triton kernel", "reference": "plain PyTorch"}


def choose(arguments: tuple[Any, ...]) -> str:
    """The backend for a call, whose first argument is a tensor."""
    first, wanted = arguments[0], settings.current().backend
    if first.is_cpu and wanted == "auto":
        return "cpu"
    if wanted == "reference" or any(isinstance(each, Tensor) and each.dtype is torch.float64 for each in arguments):
        return "reference"
    return "gpu" if wanted == "interpreter" or _triton_serves(first.device) else "reference"


@functools.cache
def find_kernel(package: str, backend: str, name: str) -> Callable[..., Any] | None:
    """The function `name` of the family's module for that backend, which is imported on first use."""
    if backend == "reference":
        return None
    return getattr(first_use.run(_import_if_present, f"{package}.{backend}"), name, None)


def _import_if_present(name: str) -> ModuleType | None:
    return None if importlib.util.find_spec(name) is None else importlib.import_module(name)


@functools.cache
def _triton_serves(device: torch.device) -> bool:
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return False
    return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
