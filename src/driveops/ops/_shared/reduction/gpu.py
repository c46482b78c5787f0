"""A group is the rows that have one index. Each takes its own rows in order: no atomics, and always the same bits."""

import math

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu import layout
from driveops.gpu.kernel import kernel, load_f32, program, split
from driveops.gpu.row_lists import find_lists, sort_by_row
from driveops.ops._shared.reduction import gpu_plan


def scatter_reduce(output: Tensor, src: Tensor, index: Tensor, size: int, reduce: str) -> None:
    _launch(src, index, size, reduce, output, grad=None)


def scatter_argmax(output: Tensor, src: Tensor, index: Tensor, size: int) -> None:
    _launch(src, index, size, "argmax", output, grad=None)


def scatter_reduce_backward(
    gradients: list[Tensor], grad: Tensor, src: Tensor, index: Tensor, size: int, reduce: str, needed: list[bool]
) -> None:
    for gradient in gradients:
        with layout.filling(gradient) as grad_src:
            assert grad_src is not None
            _launch(src, index, size, reduce, grad_src.zero_(), grad.contiguous())


def _launch(src: Tensor, index: Tensor, size: int, mode: str, output: Tensor, grad: Tensor | None) -> None:
    plan = gpu_plan.scatter_reduce(platform_of(src.device), src, index, size)
    width = math.prod(src.shape[1:])
    order, starts = sort_by_row(index, size)
    _walk_groups(plan, src.contiguous(), order, starts, grad, output, size, width, MODE=mode)


@kernel
def _walk_groups(
    src: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    grad: tl.tensor,
    output: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    MODE: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Reduces a block of groups of (N, width) `src` into (size, width) `output`.

    Given (size, width) `grad`, it writes their rows' gradients instead, and `output` is (N, width) zeros. Group g has
    the rows ``order[starts[g] : starts[g + 1]]``.
    """
    group_block, channel_block = split(program(INDEX), tl.cdiv(width, CHANNELS))
    group = group_block * GROUPS + tl.arange(0, GROUPS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    at = group * width + channel
    wanted = (group < size) & (channel < width)
    start, length, longest = find_lists(starts, group, group < size)
    divisor = tl.maximum(length, 1).to(tl.float32) if MODE == "mean" else 1.0
    if MODE == "max" or MODE == "argmax":
        best, winner = _largest(src + channel, order + start, length, longest, width, wanted)
        if grad is not None:
            tl.store(output + winner * width + channel, load_f32(grad + at, wanted), mask=winner >= 0)
        else:
            tl.store(output + at, winner if MODE == "argmax" else best, mask=wanted)
    elif grad is not None:
        row_grad = load_f32(grad + at, wanted) / divisor
        for step in range(longest):
            row = tl.load(order + start + step, mask=step < length, other=0).to(INDEX)
            tl.store(output + row * width + channel, row_grad, mask=wanted & (step < length))
    else:
        total = tl.zeros((GROUPS, CHANNELS), tl.float32)
        for step in range(longest):
            row = tl.load(order + start + step, mask=step < length, other=0).to(INDEX)
            total += load_f32(src + row * width + channel, wanted & (step < length))
        tl.store(output + at, total / divisor, mask=wanted)


@triton.jit
def _largest(
    channels: tl.tensor, members: tl.tensor, length: tl.tensor, longest: tl.tensor, width: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    """Each group's maximum and the first row that has it; 0 and −1 for an empty group.

    `channels` points into the first row of the source, and `members` to each group's `length` row numbers.
    """
    best = tl.zeros(wanted.shape, tl.float32)
    winner = tl.full(wanted.shape, -1, length.dtype)
    for step in range(longest):
        row = tl.load(members + step, mask=step < length, other=0).to(length.dtype)
        is_member = wanted & (step < length)
        value = load_f32(channels + row * width, is_member)
        is_first_nan = (value != value) & (best == best)
        beats = is_member & ((winner < 0) | (value > best) | is_first_nan)
        best = tl.where(beats, value, best)
        winner = tl.where(beats, row, winner)
    return best, winner
