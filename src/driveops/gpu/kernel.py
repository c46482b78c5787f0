"""Declaring Triton kernels, and launching them on their tensors' device and its current stream."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.devices import made_current, uses_tf32
from driveops.core.gpu_plan import Launch
from driveops.core.torch_private import never_traced
from driveops.core.trial import KernelFailure

# With a tensor of this many elements, offsets take 64 bits. It is well short of 2³¹, since a block overhangs its data.
WIDE_FROM = 2**30
_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_PROGRAM = 65_536


class Size(tl.tensor):
    """Annotates an integer that changes with the scan, the batch or the image.

    Triton builds other binaries for an integer that is 1 or a multiple of 16, and this stops it. It cannot be stopped
    inside a tuple, so such sizes are passed one by one.
    """

    __module__ = tl.tensor.__module__  # A kernel may name no other class, even in its signature.


class kernel:
    """Turns a Triton function into ``launch(plan, *arguments, **constants)``.

    The function also takes the plan's blocks as constants, and INDEX, an integer type that holds any offset into the
    tensors. Each offset must begin from a value of that type, such as ``program(INDEX)``.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        parameters = inspect.signature(body).parameters.values()
        self._is_size = [each.annotation is Size for each in parameters]
        self.compiled = triton.jit(
            body, do_not_specialize=[each.name for each in parameters if each.annotation is Size]
        )
        self._repeats: dict[tuple[Any, ...], _Repeat] = {}
        functools.update_wrapper(self, body)

    @never_traced
    def __call__(self, plan: Launch, *arguments: Any, **constants: Any) -> None:
        if plan.programs == 0:
            return
        key, values = self.describe(plan, arguments, constants)
        repeat = self._repeats.get(key)
        if repeat is not None and repeat.binary is not None and key[-1] == torch.cuda.current_device():
            repeat.binary[plan.programs, 1, 1](*values, *repeat.constants)
        else:
            self._repeats[key] = self._launch_through_triton(plan, arguments, constants)

    def describe(
        self, plan: Launch, arguments: tuple[Any, ...], constants: dict[str, Any]
    ) -> tuple[tuple[Any, ...], list[Any]]:
        """A key that ends with the device's number, and the arguments with addresses for tensors.

        Triton takes tens of microseconds to find the binary for some arguments, so a launch is remembered by all that
        Triton looks at, and by nothing else.
        """
        key = [plan.warps, plan.stages, plan.all_registers, *plan.blocks.items(), *constants.items()]
        values = []
        device = -1
        for argument, is_size in zip(arguments, self._is_size, strict=False):
            if isinstance(argument, Tensor):
                address = argument.data_ptr()
                device = argument.get_device()
                key += (argument.dtype, address % 16 == 0, _reach(argument) >= WIDE_FROM)
                values.append(address)
            else:
                key.append(_fits_32_bits(argument) if is_size else _specialisation(argument))
                values.append(argument)
        return (*key, device), values

    def _launch_through_triton(self, plan: Launch, arguments: tuple[Any, ...], constants: dict[str, Any]) -> "_Repeat":
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        index = tl.int64 if max(map(_reach, tensors)) >= WIDE_FROM else tl.int32
        options = {**plan.blocks, **constants, "INDEX": index, "num_warps": plan.warps, "num_stages": plan.stages}
        options["enable_fp_fusion"] = True  # Not every release's default.
        device = tensors[0].device
        is_nvidia = torch.version.hip is None and device.type in ("cuda", "cpu")  # The latter is a build ahead of time.
        if plan.all_registers and is_nvidia:
            options["maxnreg"] = min(_REGISTERS_PER_THREAD, _REGISTERS_PER_PROGRAM // (32 * plan.warps))
        try:
            with made_current(device):
                binary = self.start((plan.programs,), arguments, options)
        except Exception as error:
            raise KernelFailure(self.compiled.__name__, error) from error
        # The interpreter has no binary, and other backends look at more, as ROCm does at the storages.
        names = self.compiled.arg_names[len(arguments) :]
        return _Repeat(binary if is_nvidia else None, [options[name] for name in names])

    def start(self, grid: tuple[int], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self.compiled[grid](*arguments, **options)


class _Repeat(NamedTuple):
    binary: Any
    constants: list[Any]


def _fits_32_bits(number: int) -> bool:
    return -(2**31) <= number < 2**31


def _specialisation(argument: Any) -> Any:
    """What Triton compiles in of an argument that is no tensor."""
    if type(argument) is int:
        return argument == 1, argument % 16 == 0, _fits_32_bits(argument)
    if isinstance(argument, tuple):
        return tuple(map(_specialisation, argument))
    return type(argument)


def _reach(tensor: Tensor) -> int:
    if tensor.is_contiguous():
        return tensor.numel()
    return max(tensor.numel(), tensor.untyped_storage().nbytes() // tensor.itemsize)


def dot_precision(tensor: Tensor) -> str:
    """f32 products use TF32 where torch's matrix products on an NVIDIA GPU would."""
    return "tf32" if tensor.dtype is torch.float32 and uses_tf32() and torch.version.hip is None else "ieee"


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
def unfused_product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a·b, rounded. It is a multiply-add already, so the compiler cannot fuse it with the sum that follows."""
    a, b = tl.broadcast(a, tl.cast(b, a.dtype))
    return tl.fma(a, b, tl.zeros(a.shape, a.dtype))


@triton.jit
def aligned(size: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """A size that STEP divides, in a form that shows it. Triton itself only notices multiples of 16."""
    return size // STEP * STEP
