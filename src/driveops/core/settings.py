"""The two switches that change how operators run: which backend, and whose plans."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from driveops.core import checks
from driveops.core.platform import Platform, host, resolve


class Settings(NamedTuple):
    backend: str = "auto"  # Or "reference"; tests also set "interpreter", which gives CPU tensors to Triton.
    platform: Platform | None = None  # None follows torch's thread count.


DEFAULT = Settings()
_current = ContextVar("driveops_settings", default=DEFAULT)
current = _current.get


def current_platform() -> Platform:
    return current().platform or host()


@contextlib.contextmanager
def applied(settings: Settings) -> Iterator[None]:
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs the calls that this thread makes inside the block, and their backward passes, on one backend.

    Args:
        name: ``"reference"`` for the plain-PyTorch definitions, or ``"auto"`` for the device's kernels.
    """
    checks.one_of("name", name, ("auto", "reference"))
    with applied(current()._replace(backend=name)):
        yield


@contextlib.contextmanager
def platform(target: Platform | str) -> Iterator[None]:
    """Makes the CPU kernels execute another platform's plans inside the block. The results do not change.

    Args:
        target: ``"host"``, ``"ascend910b"`` or a `Platform`.
    """
    found = resolve(target)
    if found.rules == "gpu":
        raise ValueError(f"target must be a platform whose plans a CPU kernel can follow, got the GPU {found.name}")
    with applied(current()._replace(platform=found)):
        yield
