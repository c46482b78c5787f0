"""Declaring Triton kernels, and launching them on their tensors' device and its current stream."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import GpuPlan

# With a tensor of this many elements, offsets take 64 bits. It is well short of 2³¹, since a block overhangs its data.
WIDE_FROM = 2**30


class kernel:
    """Turns a Triton function into ``launch(plan, *arguments, **constants)``.

    The function also takes the plan's blocks as constants, and INDEX, an integer type that holds any offset into the
    tensors. Each offset must begin from a value of that type, such as ``program(INDEX)``.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.compiled = triton.jit(body)
        functools.update_wrapper(self, body)

    def __call__(self, plan: GpuPlan, *arguments: Any, **constants: Any) -> None:
        if plan.programs == 0:
            return
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        index = tl.int64 if max(map(_reach, tensors)) >= WIDE_FROM else tl.int32
        options = {**plan.blocks, **constants, "INDEX": index, "num_warps": plan.warps, "num_stages": plan.stages}
        if plan.stages > 1 and torch.version.hip is None:
            options["maxnreg"] = 255  # Left to itself, ptxas spills in a product's loop to fit one more program in.
        with torch.cuda.device_of(tensors[0]):
            self.start((plan.programs,), arguments, options)

    def start(self, grid: tuple[int], arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.compiled[grid](*arguments, **options)


def _reach(tensor: Tensor) -> int:
    if tensor.is_contiguous():
        return tensor.numel()
    return max(tensor.numel(), tensor.untyped_storage().nbytes() // tensor.itemsize)


def dot_precision(tensor: Tensor) -> str:
    """f32 products use TF32 where torch's matrix products on an NVIDIA GPU would."""
    wanted = torch.backends.cuda.matmul.fp32_precision == "tf32" and torch.version.hip is None
    return "tf32" if wanted and tensor.dtype is torch.float32 else "ieee"


@triton.jit
def program(INDEX: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(INDEX)


@triton.jit
def split(number: tl.tensor, size: tl.tensor) -> tl.tuple:
    """`divmod` of what is not negative."""
    return number // size, number % size


@triton.jit
def load_f32(pointers: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """0 where not wanted."""
    return tl.load(pointers, mask=wanted, other=0.0).to(tl.float32)
