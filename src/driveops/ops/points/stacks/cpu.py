from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.checks import LARGEST_INT
from driveops.core.plan import MOST_LANES, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, lanes, load, prefetch, splat, store
from driveops.ops._shared.links.cpu_squares import write_square
from driveops.ops.points.stacks.reference import FORMS

_ROWS = FORMS.index("rows")
_NEAREST = FORMS.index("nearest")
_ROWS_AHEAD = 2  # How far grouping prefetches.


class Stack(NamedTuple):
    """Scan b has ``counts[b]`` points and ``index_counts[b]`` rows of an index."""

    counts: Buffer
    index_counts: Buffer
    scans: int


class Features(NamedTuple):
    values: Buffer  # (points, channels)
    points: int
    channels: int


class Span(NamedTuple):
    """One scan's points and rows."""

    first_point: int
    size: int
    first_row: int
    stop_row: int


def renumber_in_stack(
    output: Tensor, index: Tensor, counts: Tensor | None, index_counts: Tensor | None, form: str
) -> None:
    if output.numel() == 0:
        return
    if counts is None or index_counts is None:
        counts = index_counts = torch.full((1,), LARGEST_INT, dtype=torch.int64, device="cpu")
    rows, slots = index.shape
    plan = streaming_plan("row", rows, 2 * slots, settings.current_platform())
    _renumber(plan, index.contiguous(), slots, _stack(counts, index_counts), FORMS.index(form), output)


def group_in_stack(output: Tensor, features: Tensor, index: Tensor, counts: Tensor, index_counts: Tensor) -> None:
    if output.numel() == 0:
        return
    rows, channels, slots = output.shape
    plan = streaming_plan("row", rows, 2 * channels * slots, settings.current_platform())
    square = spare = Scratch(MOST_LANES**2, compute_dtype(features.dtype))  # Two buffers.
    table = Features(features.contiguous(), len(features), channels)  # type: ignore[arg-type]
    _group(plan, table, index.contiguous(), slots, _stack(counts, index_counts), square, spare, output)


def _stack(counts: Tensor, index_counts: Tensor) -> Stack:
    return Stack(layout.dense(counts, torch.int64), layout.dense(index_counts, torch.int64), len(counts))  # type: ignore[arg-type]


@inline
def _next_span(stack: Stack, scan: int, previous: Span, share: Share) -> Span:
    """The last scan also has any rows that are left over."""
    size = min(max(stack.counts[scan], 0), LARGEST_INT)
    rows = min(max(stack.index_counts[scan], 0), LARGEST_INT)
    stop_row = previous.stop_row + rows if scan + 1 < stack.scans else share.stop
    return Span(previous.first_point + previous.size, size, previous.stop_row, stop_row)


@kernel
def _renumber(share: Share, index: Buffer, slots: int, stack: Stack, form: int, output: Buffer) -> None:
    span = Span(0, 0, 0, 0)
    for scan in range(stack.scans):
        span = _next_span(stack, scan, span, share)
        for row in range(max(span.first_row, share.start), min(span.stop_row, share.stop)):
            _renumber_row(index + row * slots, slots, span.first_point, span.size, form, output + row * slots)


@inline
def _renumber_row(index: Buffer, slots: int, first_point: int, size: int, form: int, output: Buffer) -> None:
    """For a scan of `size` points, which start at the stack's `first_point`."""
    if form == _ROWS:
        for slot in range(slots):
            point = index[slot]
            output[slot] = first_point + point if (point >= 0) & (point < size) else -1
    elif form == _NEAREST:
        for slot in range(slots):
            output[slot] = index[slot] if index[slot] >= 0 else first_point
    else:
        first_hit = index[0]
        for slot in range(slots):
            point = index[slot] if index[slot] >= 0 else max(first_hit, 0)
            output[slot] = max(point - first_point, 0)
        if first_hit < 0:
            output[0] = -1


@kernel
def _group(
    share: Share,
    table: Features,
    index: Buffer,
    slots: int,
    stack: Stack,
    square: Buffer,
    spare: Buffer,
    output: Buffer,
) -> None:
    """Fills the share's rows of the (M, channels, slots) output."""
    channels = table.channels
    span = Span(0, 0, 0, 0)
    for scan in range(stack.scans):
        span = _next_span(stack, scan, span, share)
        points = min(span.size, table.points - span.first_point)
        features = Features(table.values + span.first_point * channels, points, channels)
        for row in range(max(span.first_row, share.start), min(span.stop_row, share.stop)):
            later = index + min(row + _ROWS_AHEAD, share.stop - 1) * slots
            _group_row(features, index + row * slots, later, slots, square, spare, output + row * channels * slots)


@inline
def _group_row(
    features: Features, index: Buffer, later_index: Buffer, slots: int, square: Buffer, spare: Buffer, output: Buffer
) -> None:
    """Fills (channels, slots), a square at a time. Each square prefetches what its like in a later row touches."""
    side = lanes(square)
    channels = features.channels
    for channel in range(0, channels, side):
        planes = min(side, channels - channel)
        for slot in range(0, slots, side):
            count = min(side, slots - slot)
            into = output + (channel * slots + slot)
            for lane in range(count):
                prefetch(features.values, later_index[slot + lane] * channels + channel)
            for plane in range(planes):
                prefetch(into, (_ROWS_AHEAD * channels + plane) * slots)
            _gather_square(features, index + slot, count, channel, square)
            write_square(square, spare, into, slots, planes, count)


@inline
def _gather_square(features: Features, index: Buffer, count: int, channel: int, square: Buffer) -> None:
    """A vector of channels of each of `count` points, with zeros for one that the scan does not have."""
    for lane in range(count):
        point = index[lane]
        if 0 <= point < features.points:
            values = load(features.values, point * features.channels + channel, features.channels - channel)
        else:
            values = splat(square, 0.0)
        store(square, lane * lanes(square), values)
