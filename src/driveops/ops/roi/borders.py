"""Border align (BorderDet): the maximum of the samples along each side of a box, a few boxes at a time.

The four quarters of the channels belong to the top, left, bottom and right sides. Both passes see the maps as a table
of (N · 4 · H · W + 1, C), whose last row stands for whatever lies off the map.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.bilinear import with_zero_row
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.roi.regions import neighbours

_SIDES = 4
_NUMBERS_FOR_A_POSITION = 32  # About what `_taps` holds for one sample.


@outside_graphs
def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> tuple[Tensor, Tensor]:
    """Pools (N, 4C, H, W) maps along (N, K, 4) boxes of x₁, y₁, x₂, y₂, with `pool_size` + 1 samples a side.

    Returns:
        The (N, C, K, 4) maxima, with a gradient for `input`; and as i32 which sample each is, the first of equals.
    """
    steps = _check(input, boxes, pool_size)
    maxima, winners = _BorderAlign.apply(input, boxes.detach(), steps)
    return maxima, winners


def border_align_gradient(grad: Tensor, boxes: Tensor, winners: Tensor, like: Tensor, pool_size: int) -> Tensor:
    """The gradient of maps that have the shape of `like`, from that of the maxima."""
    steps = _check(like, boxes, pool_size)
    for name, tensor in (("grad_output", grad), ("argmax_idx", winners)):
        checks.tensors(**{name: tensor})
        checks.shape(name, tensor, (len(like), like.shape[1] // _SIDES, boxes.shape[1], _SIDES), "(N, C, K, 4)")
    return _gradient(grad, boxes.detach(), winners, like.shape, steps)


def _check(input: Tensor, boxes: Tensor, pool_size: int) -> int:
    checks.tensors(input=input, boxes=boxes)
    checks.dtype("input", input, checks.FLOATS)
    checks.dtype("boxes", boxes, (*checks.FLOATS, *checks.INTEGERS))
    checks.same_device("input", input, boxes=boxes)
    checks.rank("input", input, 4, "(N, 4C, H, W)")
    if input.shape[1] % _SIDES:
        raise ValueError(f"input must have a multiple of 4 channels, got {input.shape[1]}")
    checks.shape("boxes", boxes, (len(input), *boxes.shape[1:2], 4), "(N, K, 4)")
    steps = checks.integer("pool_size", pool_size, minimum=1)
    checks.fits_memory("input with boxes", boxes.numel() * input.shape[1] // _SIDES * input.itemsize)
    checks.fits_memory("pool_size", _numbers_for_a_box(input.shape[1], steps) * 8)
    return steps


class _BorderAlign(torch.autograd.Function):
    """Autograd by itself would keep every sample."""

    @staticmethod
    def forward(input: Tensor, boxes: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        return _pool(input, boxes, steps)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        input, boxes, ctx.steps = inputs
        ctx.shape = input.shape
        ctx.save_for_backward(boxes, output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        boxes, winners = ctx.saved_tensors
        return _gradient(grad, boxes, winners, ctx.shape, ctx.steps), None, None


def _numbers_for_a_box(channels: int, steps: int) -> int:
    return (steps + 1) * (channels + _SIDES * _NUMBERS_FOR_A_POSITION)


def _pool(input: Tensor, boxes: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    batch, count, _ = boxes.shape
    channels = input.shape[1] // _SIDES
    maxima = input.new_zeros(batch, channels, count, _SIDES)
    winners = torch.zeros_like(maxima, dtype=torch.int32)
    if not input.numel():
        return maxima, winners
    rows = input.unflatten(1, (_SIDES, channels)).movedim(2, -1).reshape(-1, channels)
    table = with_zero_row(rows.to(compute_dtype(input.dtype))).contiguous()
    every_step = torch.arange(steps + 1, device=input.device)
    for chunk in row_chunks(0, count, batch * _numbers_for_a_box(input.shape[1], steps)):
        index, weights = _taps(boxes[:, chunk].to(table.dtype), every_step, steps, input.shape)
        samples = functional.embedding_bag(index.view(-1, 4), table, mode="sum", per_sample_weights=weights.view(-1, 4))
        largest, first = samples.view(*index.shape[:-1], channels).max(dim=3)
        maxima[:, :, chunk] = largest.movedim(3, 1)
        winners[:, :, chunk] = first.movedim(3, 1)
    return maxima, winners


def _gradient(grad: Tensor, boxes: Tensor, winners: Tensor, shape: torch.Size, steps: int) -> Tensor:
    batch, channels, count, _ = grad.shape
    if not shape.numel():
        return grad.new_zeros(shape)
    table = grad.new_zeros(shape.numel() // channels + 1, channels, dtype=compute_dtype(grad.dtype))
    for chunk in row_chunks(0, count, batch * shape[1] * _NUMBERS_FOR_A_POSITION):
        index, weights = _taps(boxes[:, chunk].to(table.dtype), winners[:, :, chunk].movedim(1, 3), steps, shape)
        terms = weights * grad[:, :, chunk].movedim(1, 3).unsqueeze(4)
        table.scatter_add_(0, index.mT.reshape(-1, channels), terms.mT.reshape(-1, channels))
    return table[:-1].view(batch, _SIDES, *shape[2:], channels).movedim(-1, 2).reshape(shape).to(grad.dtype)


def _taps(boxes: Tensor, step: Tensor, steps: int, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """The table's rows and their weights, both (N, K, 4, S, 4), for samples whose numbers broadcast to (N, K, 4, S)."""
    batch, _, height, width = shape
    # The top and left sides run from (x₁, y₁), and the bottom and right sides from (x₂, y₂).
    x1, y1, x2, y2 = boxes.unsqueeze(2).unbind(3)
    x = _positions((x1, x1, x2, x2), (x2, x1, x1, x2), step, steps)
    y = _positions((y1, y1, y2, y2), (y1, y2, y2, y1), step, steps)
    is_live = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
    planes = torch.arange(batch * _SIDES, device=boxes.device).view(batch, 1, _SIDES, 1)
    index = []
    weights = []
    rows = neighbours(y.where(is_live, 0), height)
    columns = neighbours(x.where(is_live, 0), width)
    for row, row_weight in zip(*rows, strict=True):
        for column, column_weight in zip(*columns, strict=True):
            index.append(((planes * height + row) * width + column).where(is_live, batch * _SIDES * height * width))
            weights.append(row_weight * column_weight)
    return torch.stack(index, dim=4).contiguous(), torch.stack(weights, dim=4).contiguous()


def _positions(starts: tuple[Tensor, ...], ends: tuple[Tensor, ...], step: Tensor, steps: int) -> Tensor:
    """Along one axis. The first sample is at the start even if the end is not finite."""
    start = torch.stack(starts, dim=2)
    end = torch.stack(ends, dim=2)
    return start.where(step == 0, start + step * (end - start) / steps)
