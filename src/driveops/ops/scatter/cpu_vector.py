"""One vector's sum and its gradient. Each kernel sets a flag if it meets an index that is neither a group nor −1."""

from array import array

import numpy as np
import torch
from torch import Tensor

from driveops.core import checks, settings
from driveops.core.plan import SERIAL, streaming_plan
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, clear, prefetch

_BLOCK = 8  # Elements that are unrolled. Their int64 indices fill a cache line.
_LOOK_AHEAD = 256


def sum_vector(output: Tensor, src: Tensor, index: Tensor, size: int) -> None:
    has_stray = array("q", [0])
    _add_up(
        SERIAL,
        src.contiguous(),
        index.contiguous(),
        len(src),
        size,
        Scratch(size + 1, torch.float64),
        output,
        has_stray,
    )
    if has_stray[0]:
        checks.index_within("index", index, size)


def sum_vector_backward(
    gradients: list[Tensor], grad: Tensor, src: Tensor, index: Tensor, size: int, needed: list[bool]
) -> None:
    if not gradients:
        return
    has_stray = array("q", [0])
    plan = streaming_plan("element", len(src), 3, settings.current_platform())
    with layout.filling(gradients[0]) as grad_src:
        _hand_back(plan, grad.contiguous(), index.contiguous(), size, grad_src, has_stray)
    if has_stray[0]:
        checks.index_within("index", index, size)


@kernel
def _add_up(
    share: Share, src: Buffer, index: Buffer, length: int, size: int, totals: Buffer, output: Buffer, has_stray: Buffer
) -> None:
    clear(totals, size)
    for first in range(0, length - _BLOCK + 1, _BLOCK):
        prefetch(index, first + _LOOK_AHEAD)
        prefetch(src, first + _LOOK_AHEAD)
        _add_some(src + first, index + first, _BLOCK, size, totals, has_stray)
    rest = length % _BLOCK
    _add_some(src + (length - rest), index + (length - rest), rest, size, totals, has_stray)
    for group in range(size):
        output[group] = totals[group]


@inline
def _add_some(src: Buffer, index: Buffer, count: int, size: int, totals: Buffer, has_stray: Buffer) -> None:
    for place in range(count):
        group = index[place]
        if _is_below(group, size):
            totals[group] += src[place]
        elif group != -1:
            has_stray[0] = 1


@inline
def _is_below(group: int, size: int) -> bool:
    """And not negative, in one comparison."""
    return bool(np.uint64(np.int64(group)) < np.uint64(size))


@kernel
def _hand_back(share: Share, grad: Buffer, index: Buffer, size: int, grad_src: Buffer, has_stray: Buffer) -> None:
    for place in range(share.start, share.stop):
        group = index[place]
        if _is_below(group, size):
            grad_src[place] = grad[group]
        else:
            grad_src[place] = 0
            if group != -1:
                has_stray[0] = 1
