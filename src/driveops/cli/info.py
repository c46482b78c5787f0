import torch
from rich import box
from rich.table import Table

import driveops
from driveops.cli import console
from driveops.core import backends
from driveops.core.operator import OPERATORS, Operator
from driveops.core.platform import host
from driveops.cpu import cache, target

_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512bf16", "neon", "fullfp16", "sve")

# Registered operators, and the public ones of other names whose main work they do.
_WORKERS = {
    "sum_links": ("bev_pool", "gather_points", "interpolate_points"),
    "box_overlap": ("box_overlap_bev", "box_iou_bev", "box_iou_3d"),
    "points_in_boxes": ("points_in_boxes_mask",),
    "ball_query": ("radius_query",),
    "roi_members": ("roi_aware_pool3d",),
    "roi_first_points": ("roi_point_pool3d",),
    "scatter_reduce": ("scatter_add", "scatter_mean", "scatter_max", "dynamic_scatter", "pillars_to_bev"),
    "sparse_conv": ("submanifold_conv3d", "sparse_conv3d", "sparse_inverse_conv3d"),
    "sparse_max_pool": ("sparse_max_pool3d",),
}


def info() -> None:
    """Show versions, the processor, and the backend that each operator has on each device."""
    from driveops.bench import machine

    versions = {"driveops": driveops.__version__, **machine.versions("torch", "numba", "llvmlite", "numpy", "triton")}
    devices = [torch.device("cpu")]
    if (accelerator := torch.accelerator.current_accelerator(check_available=True)) is not None:
        devices += [torch.device(accelerator.type, index) for index in range(torch.accelerator.device_count())]
    console.show(
        ", ".join(map(" ".join, versions.items())),
        f"CPU: {machine.describe(devices[0])}, {host().fast_memory // 1024} kB of L2 a core",
        f"CPU features: {' '.join(filter(target.current().has, _FEATURES)) or 'none that the kernels use'}",
        *(f"{device}: {machine.describe(device)}" for device in devices if device.type == "cuda"),
        f"Kernel cache: {cache.folder()}",
    )
    table = Table("Operator", *map(str, devices), box=box.SIMPLE_HEAD)
    probes = [torch.empty(0, device=device) for device in devices]
    for name, operator in public_operators().items():
        table.add_row(name, *(backends.DESCRIPTIONS[operator.backend_for(probe)] for probe in probes))
    console.show(table)


def public_operators() -> dict[str, Operator]:
    workers = {name: worker for worker, names in _WORKERS.items() for name in names}
    names = [name for name in driveops.__all__ if name in OPERATORS or name in workers]
    return {name: OPERATORS[workers.get(name, name)] for name in names}
