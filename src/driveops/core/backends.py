"""Which backend serves a call, and where an operator's kernels are found."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.core import settings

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
    if backend == "reference" or importlib.util.find_spec(f"{package}.{backend}") is None:
        return None
    return getattr(importlib.import_module(f"{package}.{backend}"), name, None)


@functools.cache
def _triton_serves(device: torch.device) -> bool:
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return False
    return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
