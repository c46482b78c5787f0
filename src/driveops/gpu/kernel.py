"""Declaring Triton kernels, and launching them on their tensors' device and its current stream."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core import dynamo
from driveops.core.gpu_plan import GpuPlan

# With a tensor of this many elements, offsets take 64 bits. It is well short of 2³¹, since a block overhangs its data.
WIDE_FROM = 2**30
_MOST_REMEMBERED = 256


class kernel:
    """Turns a Triton function into ``launch(plan, *arguments, **constants)``.

    The function also takes the plan's blocks as constants, and INDEX, an integer type that holds any offset into the
    tensors. Each offset must begin from a value of that type, such as ``program(INDEX)``.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.compiled = triton.jit(body)
        self._repeats: dict[tuple[Any, ...], _Repeat] = {}
        functools.update_wrapper(self, body)

    @dynamo.untraced
    def __call__(self, plan: GpuPlan, *arguments: Any, **constants: Any) -> None:
        if plan.programs == 0:
            return
        # Triton takes tens of microseconds to find the binary for some arguments, so a launch is remembered by all
        # that Triton looks at.
        key, values, device = [plan.identity, *constants.values()], [], -1
        for argument in arguments:
            if isinstance(argument, Tensor):
                address, device = argument.data_ptr(), argument.get_device()
                key += (argument.dtype, address % 16, _reach(argument) >= WIDE_FROM)
                values.append(address)
            else:
                key.append(argument)
                values.append(argument)
        repeat = self._repeats.get(described := (device, *key))
        if repeat is not None and device == torch.cuda.current_device():
            repeat.run(*values, *repeat.constants)
        elif repeat := self._launch_through_triton(plan, arguments, constants):
            if len(self._repeats) >= _MOST_REMEMBERED:
                self._repeats.clear()
            self._repeats[described] = repeat

    def _launch_through_triton(
        self, plan: GpuPlan, arguments: tuple[Any, ...], constants: dict[str, Any]
    ) -> "_Repeat | None":
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        index = tl.int64 if max(map(_reach, tensors)) >= WIDE_FROM else tl.int32
        options = {**plan.blocks, **constants, "INDEX": index, "num_warps": plan.warps, "num_stages": plan.stages}
        is_nvidia = torch.version.hip is None
        if plan.stages > 1 and is_nvidia:
            options["maxnreg"] = 255  # Left to itself, ptxas spills in a product's loop to fit one more program in.
        with torch.cuda.device_of(tensors[0]):
            binary = self.start((plan.programs,), arguments, options)
        if binary is None or not is_nvidia:  # The interpreter has none, and for ROCm Triton also looks at the storages.
            return None
        names = self.compiled.arg_names[len(arguments) :]
        return _Repeat(binary[plan.programs, 1, 1], [options[name] for name in names])

    def start(self, grid: tuple[int], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self.compiled[grid](*arguments, **options)


class _Repeat(NamedTuple):
    run: Callable[..., None]
    constants: list[Any]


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


@triton.jit
def aligned(size: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """A size that STEP divides, in a form that shows it. Triton itself only notices multiples of 16."""
    return size // STEP * STEP
