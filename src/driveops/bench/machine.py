"""What the machine is, and the most that it was seen to do."""

import contextlib
import importlib.metadata
import platform
from pathlib import Path
from typing import NamedTuple

import torch

import driveops
from driveops.bench.timing import interleave
from driveops.cpu import target

_COPIED_BYTES = 256 << 20


class Limits(NamedTuple):
    bytes_per_second: float  # Read and written by a copy that is too large for the caches.
    flops_per_second: float  # The better of torch's matrix product and its convolution.


def measure_limits(device: torch.device, dtype: torch.dtype) -> Limits:
    dtype = torch.float32 if device.type == "cpu" and dtype.itemsize == 2 else dtype  # As our CPU kernels compute.
    side = 1536 if device.type == "cpu" else 8192
    source, into = torch.ones(2, _COPIED_BYTES // 4, device=device)
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    image, filters = (
        torch.ones(shape, dtype=dtype, device=device).contiguous(memory_format=torch.channels_last)
        for shape in ((2, 256, 66, 98), (256, 256, 3, 3))
    )
    calls = {
        "copy": lambda: into.copy_(source),
        "product": lambda: matrix @ matrix,
        "convolution": lambda: torch.conv2d(image, filters),
    }
    work = {"copy": 2 * _COPIED_BYTES, "product": 2 * side**3, "convolution": 2 * 2 * 64 * 96 * filters.numel()}
    rates = {name: 1e3 * work[name] / each.fastest for name, each in interleave(calls, device, 4.0).items()}
    return Limits(rates["copy"], max(rates["product"], rates["convolution"]))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        major, minor = torch.cuda.get_device_capability(device)
        return f"{torch.cuda.get_device_name(device)}, capability {major}.{minor}, {toolkit}"
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    chosen = target.current()
    return f"{name} ({chosen.cpu}), {torch.get_num_threads()} threads, {8 * chosen.vector_bytes}-bit vectors"


def versions(*packages: str) -> dict[str, str]:
    """Ours, Python's, and those of the packages that are installed."""
    found = {"driveops": driveops.__version__, "python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def describe_versions(*packages: str) -> str:
    return ", ".join(f"{package} {version}" for package, version in versions(*packages).items())
