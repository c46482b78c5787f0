"""torch's intra-op threads, through its stable C function `torch_parallel_for`.

Numba's own threads are never used: they load a second OpenMP runtime and kill forked DataLoader workers.
"""

import ctypes
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from driveops.core import torch_private

# void entry(int64 first_share, int64 stop_share, int64 *frame)
Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

_LIBRARY_NAMES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")


class Pool:
    def __init__(self) -> None:
        self._parallel_for: Any = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def run(self, shares: int, entry: Any, frame: Any) -> None:
        if self._parallel_for is None:
            self._parallel_for = _find_parallel_for()
        if self._parallel_for(0, shares, 1, entry, frame):
            raise RuntimeError("torch's thread pool could not run a kernel")

    def _after_fork(self) -> None:
        # OpenMP's threads do not survive a fork, and a child that waits for them hangs.
        if self._parallel_for is not None:
            self._parallel_for = _on_this_thread


def find_library(torch_folder: Path) -> str:
    """Where torch's libraries live outside its package, its extension module leads to them."""
    paths = [torch_folder / "lib" / name for name in _LIBRARY_NAMES]
    return str(next((path for path in paths if path.exists()), torch_private.EXTENSION_FILE))


def _find_parallel_for() -> Any:
    library = find_library(Path(torch.__file__).parent)
    try:
        function = ctypes.CDLL(library).torch_parallel_for
    except (OSError, AttributeError) as error:
        warnings.warn(f"driveops cannot reach torch's threads, so its CPU kernels use one: {error}", stacklevel=1)
        return _on_this_thread
    function.argtypes = (ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, Entry, ctypes.c_void_p)
    function.restype = ctypes.c_int32
    return function


def _on_this_thread(first: int, stop: int, _: int, entry: Any, frame: Any) -> None:
    entry(first, stop, frame)
