"""Moving images between torch's layouts and the channels-last rows that sampling kernels read."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Share, helper, kernel
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, clear, lanes, load_strided, store, transpose_block

# Squares of this side use whole cache lines of both the source and the target.
_SQUARE = 32
_PIXELS_AT_A_TIME = 4 * _SQUARE


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor, contiguous and of that dtype."""
    return (tensor if tensor.dtype is dtype else tensor.to(dtype, memory_format=torch.contiguous_format)).contiguous()


def zero(tensor: Tensor) -> Tensor:
    """Clears a contiguous tensor, and returns it."""
    _clear(_plan("element", tensor.numel(), work_per_unit=1), tensor)
    return tensor


@contextlib.contextmanager
def filling(output: Tensor, dtype: torch.dtype | None = None) -> Iterator[Tensor]:
    """A contiguous tensor to compute `output` in. It is `output` itself where that will do."""
    if output.is_contiguous() and dtype in (None, output.dtype):
        yield output
    else:
        staged = memory.empty(output.numel(), dtype or output.dtype)
        yield staged
        output.copy_(staged.view(output.shape))


def is_rows(image: Tensor) -> bool:
    """Whether an (N, C, H, W) tensor already lies in memory as (N·H·W, C) rows."""
    return image.is_contiguous(memory_format=torch.channels_last)


def as_rows(image: Tensor) -> Tensor:
    """A tensor whose memory holds the (N, C, H, W) image as (N·H·W, C) rows of its compute dtype."""
    dtype = compute_dtype(image.dtype)
    if image.dtype is dtype and is_rows(image):
        return image
    rows = memory.empty(image.numel(), dtype)
    batch, channels, height, width = image.shape
    if is_rows(image):
        _convert(_plan("element", len(rows), work_per_unit=2), image, rows)
    elif image.is_contiguous():
        _transpose_images(image, rows, batch, channels, height * width, to_rows=True)
    else:
        rows.view(batch, height, width, channels).copy_(image.permute(0, 2, 3, 1))
    return rows


def rows_for(image: Tensor) -> Tensor:
    """Uninitialised rows to compute a dense (N, C, H, W) tensor in; `write_rows` then completes it."""
    dtype = compute_dtype(image.dtype)
    return image if image.dtype is dtype and is_rows(image) else memory.empty(image.numel(), dtype)


def write_rows(rows: Tensor, image: Tensor) -> None:
    """Sets an (N, C, H, W) image from the rows that `rows_for` gave."""
    if rows is image:
        return
    batch, channels, height, width = image.shape
    if is_rows(image):
        _convert(_plan("element", len(rows), work_per_unit=2), rows, image)
    elif image.is_contiguous():
        _transpose_images(rows, image, batch, channels, height * width, to_rows=False)
    else:
        image.copy_(rows.view(batch, height, width, channels).permute(0, 3, 1, 2))


def _plan(unit: str, units: int, work_per_unit: int) -> Plan:
    return streaming_plan(unit, units, work_per_unit, settings.current_platform(), _SQUARE)


def _transpose_images(source: Tensor, target: Tensor, batch: int, channels: int, pixels: int, to_rows: bool) -> None:
    plan = _plan("pixel", batch * pixels, work_per_unit=2 * channels)
    _transpose_pixels(plan, source, target, channels, pixels, to_rows)


@kernel
def _clear(share: Share, target: Buffer) -> None:
    clear(target + share.start, share.stop - share.start)


@kernel
def _convert(share: Share, source: Buffer, target: Buffer) -> None:
    copy_row(source + share.start, target + share.start, share.stop - share.start)


@kernel
def _transpose_pixels(share: Share, source: Buffer, target: Buffer, channels: int, pixels: int, to_rows: int) -> None:
    """Copies (N, channels, pixels) planes to (N, pixels, channels) rows, or back."""
    position = share.start
    while position < share.stop:
        image, pixel = divmod(position, pixels)
        count = min(share.stop - position, pixels - pixel, _PIXELS_AT_A_TIME)
        in_planes = image * channels * pixels + pixel
        in_rows = position * channels
        if to_rows:
            transpose(source + in_planes, pixels, target + in_rows, channels, rows=channels, columns=count)
        else:
            transpose(source + in_rows, channels, target + in_planes, pixels, rows=count, columns=channels)
        position += count


@helper
def transpose(source: Buffer, source_stride: int, target: Buffer, target_stride: int, rows: int, columns: int) -> None:
    """Writes a (rows, columns) matrix as (columns, rows)."""
    side = lanes(source)
    if rows < side or columns < side:  # Too thin for a block: gather each column.
        for column in range(columns):
            for row in range(0, rows, side):
                values = load_strided(source, row * source_stride + column, source_stride, rows - row)
                store(target, column * target_stride + row, values, rows - row)
        return
    for top in range(0, rows, _SQUARE):
        for left in range(0, columns, _SQUARE):
            for row in range(top, min(top + _SQUARE, rows), side):
                for column in range(left, min(left + _SQUARE, columns), side):
                    # The last block steps back over its neighbour, which spares the edges a path of their own.
                    y = min(row, rows - side)
                    x = min(column, columns - side)
                    block = source + (y * source_stride + x)
                    into = target + (x * target_stride + y)
                    transpose_block(block, source_stride, into, target_stride)
