import torch
from rich import box
from rich.table import Table

from driveops.cli import console
from driveops.core import backends, cache
from driveops.core.catalogue import CATALOGUE
from driveops.core.platform import host
from driveops.cpu import target

_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512bf16", "neon", "fullfp16", "sve")


def info() -> None:
    """Show versions, the processor, and the backend that each operator has on each device."""
    from driveops.bench import machine

    devices = [torch.device("cpu")]
    if (accelerator := torch.accelerator.current_accelerator(check_available=True)) is not None:
        devices += [torch.device(accelerator.type, index) for index in range(torch.accelerator.device_count())]
    console.show(
        machine.describe_versions("torch", "numba", "llvmlite", "numpy", "triton"),
        f"CPU: {machine.describe(devices[0])}, {host().fast_memory // 1024} kB of L2 a core",
        f"CPU features: {' '.join(filter(target.current().has, _FEATURES)) or 'none that the kernels use'}",
        *(f"{device}: {machine.describe(device)}" for device in devices if device.type == "cuda"),
        f"Kernel cache: {cache.folder()}",
    )
    table = Table("Operator", *map(str, devices), box=box.SIMPLE_HEAD)
    probes = [torch.empty(0, device=device) for device in devices]
    for name, entry in sorted(CATALOGUE.items()):
        table.add_row(name, *(backends.DESCRIPTIONS[entry.main.backend_for(probe)] for probe in probes))
    console.show(table)
