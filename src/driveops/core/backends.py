"""Which backend serves a tensor, and where an operator's kernels are found."""

import functools
import importlib
import importlib.util
from collections.abc import Callable

from torch import Tensor

from driveops.core import settings

DESCRIPTIONS = {"cpu": "Numba kernel", "gpu": "Triton kernel", "reference": "plain PyTorch"}


def choose(tensor: Tensor) -> str:
    """The backend for an operator whose first argument is `tensor`: "cpu" or "reference"."""
    if settings.current().backend == "reference":
        return "reference"
    return "cpu" if tensor.is_cpu else "reference"


@functools.cache
def find_kernel(package: str, backend: str, name: str) -> Callable[..., None] | None:
    """The function `name` of the family's module for that backend, which is imported on first use."""
    if backend == "reference" or importlib.util.find_spec(f"{package}.{backend}") is None:
        return None
    return getattr(importlib.import_module(f"{package}.{backend}"), name, None)
