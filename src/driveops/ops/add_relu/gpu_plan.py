import torch
from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform


def add_relu(platform: Platform, x: Tensor, y: Tensor) -> GpuPlan:
    return for_elements(platform, torch.broadcast_tensors(x, y)[0])


def for_elements(platform: Platform, output: Tensor) -> GpuPlan:
    block = 4096 // output.itemsize  # Two 16-byte loads a thread.
    return launch(ceil_div(output.numel(), block), platform, ELEMENTS=block)
