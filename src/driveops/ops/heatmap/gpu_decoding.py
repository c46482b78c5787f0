"""Each cell gets an integer key that orders it by rank and then by place, so that torch's `topk` meets no ties."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, load_f32, program, split, unfused_product
from driveops.ops.heatmap import geometry, gpu_plan

_CODE_COLUMNS = tl.constexpr(geometry.CODE_COLUMNS)
_INFINITY = tl.constexpr(float("inf"))
_LOW_BITS = tl.constexpr(2**31 - 1)
_NO_PEAK = tl.constexpr(-(2**63) + 1)  # Below every peak's key.


def decode_heatmap(
    outputs: tuple[Tensor, ...], heatmap: Tensor, codes: Tensor, bounds: list[float], count: int, kernel_size: int
) -> None:
    boxes, scores, labels = outputs
    scans, classes, height, width = heatmap.shape
    heat = (heatmap, *heatmap.stride())
    keys = heatmap.new_empty((scans, classes * height * width), dtype=torch.int64)
    plan = gpu_plan.decode_heatmap(platform_of(heatmap.device), heatmap)
    reach = min(kernel_size // 2, max(height, width))
    _make_keys(plan, *heat, heatmap.numel(), classes, height, width, reach, keys)
    best = keys.topk(min(count, keys.shape[1])).values.contiguous()

    frame = (bounds[0], bounds[1], *geometry.cell_size(bounds, width, height))
    headings = boxes.new_empty((2, scans, count))
    rows = scans * count
    peaks = (best, best.shape[1], rows, count)
    coded = (codes, *codes.stride(), codes.shape[1])
    sides = (max(1, height), max(1, width))  # They divide, also in rows of padding.
    _decode(gpu_plan.for_boxes(rows), *peaks, *heat, *coded, *sides, frame, boxes, scores, labels, headings)
    torch.atan2(headings[0], headings[1], out=boxes[..., 6])  # Triton has it only in each vendor's library.


@triton.jit
def _ranks(pointers: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """NaN ranks as +∞, and what is not wanted as −∞."""
    values = tl.where(wanted, load_f32(pointers, wanted), -_INFINITY)
    return tl.where(values != values, _INFINITY, values)


@kernel
def _make_keys(
    heatmap: tl.tensor,
    scan_stride: Size,
    class_stride: Size,
    line_stride: Size,
    cell_stride: Size,
    size: Size,
    classes: Size,
    height: Size,
    width: Size,
    reach: Size,
    keys: tl.tensor,
    CELLS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A peak's key has its rank in the upper half, and its place in the scan's map, counted down, in the lower."""
    at = program(INDEX) * CELLS + tl.arange(0, CELLS)
    wanted = at < size
    rest, x = split(at, width)
    plane, y = split(rest, height)
    scan, label = split(plane, classes)
    own = heatmap + scan * scan_stride + label * class_stride + y * line_stride + x * cell_stride
    rank = _ranks(own, wanted)
    is_peak = rank > -_INFINITY
    for down in range(-reach, reach + 1):
        has_line = wanted & (y + down >= 0) & (y + down < height)
        for right in range(-reach, reach + 1):
            near = own + tl.cast(down, INDEX) * line_stride + tl.cast(right, INDEX) * cell_stride
            is_peak &= rank >= _ranks(near, has_line & (x + right >= 0) & (x + right < width))

    bits = rank.to(tl.int32, bitcast=True)
    ordered = tl.where(bits < 0, -(bits & _LOW_BITS), bits)  # As the floats are, and both zeros alike.
    place = (label * height + y) * width + x
    tl.store(keys + at, tl.where(is_peak, (ordered.to(tl.int64) << 32) + (~place & _LOW_BITS), _NO_PEAK), mask=wanted)


@kernel
def _decode(
    best: tl.tensor,
    found: Size,
    rows: Size,
    count: Size,
    heatmap: tl.tensor,
    scan_stride: Size,
    class_stride: Size,
    line_stride: Size,
    cell_stride: Size,
    codes: tl.tensor,
    code_scan_stride: Size,
    code_stride: Size,
    code_line_stride: Size,
    code_cell_stride: Size,
    columns: Size,
    height: Size,
    width: Size,
    frame: tl.tuple,
    boxes: tl.tensor,
    scores: tl.tensor,
    labels: tl.tensor,
    headings: tl.tensor,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """From the (B, found) `best` keys, fills a block of rows but for the yaw, whose sine and cosine go to `headings`.

    `frame` is the map's lower corner and the size of a cell.
    """
    row = program(INDEX) * BOXES + tl.arange(0, BOXES)
    wanted = row < rows
    scan, slot = split(row, count)
    key = tl.load(best + scan * found + slot, mask=wanted & (slot < found), other=_NO_PEAK)
    is_peak = key != _NO_PEAK
    rest, x = split((~key & _LOW_BITS).to(INDEX), width)
    label, y = split(rest, height)
    score = load_f32(heatmap + scan * scan_stride + label * class_stride + y * line_stride + x * cell_stride, is_peak)
    tl.store(scores + row, tl.where(is_peak, score, -_INFINITY), mask=wanted)
    tl.store(labels + row, tl.where(is_peak, label, -1), mask=wanted)

    code = codes + scan * code_scan_stride + y * code_line_stride + x * code_cell_stride
    step = code_stride.to(INDEX)
    box = boxes + row * (columns - 1)
    low_x, low_y, size_x, size_y = frame
    centre_x = unfused_product(x + load_f32(code, is_peak), size_x) + low_x
    centre_y = unfused_product(y + load_f32(code + step, is_peak), size_y) + low_y
    tl.store(box, tl.where(is_peak, centre_x, 0.0), mask=wanted)
    tl.store(box + 1, tl.where(is_peak, centre_y, 0.0), mask=wanted)
    tl.store(box + 2, load_f32(code + 2 * step, is_peak), mask=wanted)
    for side in tl.static_range(3, 6):
        tl.store(box + side, tl.where(is_peak, tl.exp(load_f32(code + side * step, is_peak)), 0.0), mask=wanted)
    tl.store(headings + row, load_f32(code + 6 * step, is_peak), mask=wanted)
    tl.store(headings + rows + row, load_f32(code + 7 * step, is_peak), mask=wanted)
    for extra in range(_CODE_COLUMNS, columns):
        tl.store(box + extra - 1, load_f32(code + extra * step, is_peak), mask=wanted)
