"""Each box is coded on its own. One core clears a plane of the heat map, and draws on it while it is in the cache."""

import math
from typing import NamedTuple

from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, cast, clear, exp, floor, lane_numbers, lanes, load, store, truncate, where
from driveops.ops.heatmap import plan as cpu_plan
from driveops.ops.heatmap.geometry import BOX_COLUMNS, FAR, cell_size


class _Axis(NamedTuple):
    low: float
    step: float
    stride: float
    cells: int


def heatmap_codes(
    outputs: tuple[Tensor, ...],
    boxes: Tensor,
    labels: Tensor,
    classes: int,
    grid_size: list[int],
    bounds: list[float],
    stride: float,
    min_overlap: float,
    min_radius: int,
    lenient: bool,
) -> None:
    width, height = grid_size
    size_x, size_y = cell_size(bounds, width, height)
    x_axis = _Axis(low=bounds[0], step=size_x / stride, stride=stride, cells=width)
    y_axis = _Axis(low=bounds[1], step=size_y / stride, stride=stride, cells=height)
    plan = cpu_plan.for_boxes(settings.current_platform(), labels.numel())
    rows = (boxes.contiguous(), boxes.shape[2], labels.contiguous())
    _encode(plan, *rows, classes, x_axis, y_axis, min_overlap, min_radius, lenient, *outputs)


def draw_heatmap(
    heatmap: Tensor, centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> None:
    plan = cpu_plan.draw_heatmap(settings.current_platform(), centres, radii, labels, mask, classes, grid_size)
    rows = (centres.contiguous(), radii.contiguous(), labels.contiguous(), mask.contiguous())
    _draw(plan, *rows, radii.shape[1], classes, *grid_size, heatmap)


@inline
def _in_cells(length: float, axis: _Axis) -> float:
    return length / cast(length, axis.step) / cast(length, axis.stride)


@inline
def _locate(position: float, axis: _Axis, toward_zero: bool) -> tuple[int, float]:
    """The cell, which is −FAR for NaN, and the place within it."""
    place = _in_cells(position - cast(position, axis.low), axis)
    cell = -floor(-place) if toward_zero and place < 0 else floor(place)
    return truncate(min(cell, FAR)) if cell > -FAR else -FAR, place - cell


@inline
def _radius(length: float, breadth: float, overlap: float) -> int:
    """As the reference has it, and 0 if that is not finite."""
    linear = cast(length, overlap) * (length + breadth)
    radius = math.sqrt(linear * linear + cast(length, 4 * overlap * (1 - overlap)) * (length * breadth)) - linear
    return truncate(min(radius, FAR)) if math.isfinite(radius) else 0


@inline
def _is_sound(box: Buffer) -> bool:
    is_sound = box[5] > 0
    for column in range(BOX_COLUMNS):
        is_sound &= math.isfinite(box[column])
    return is_sound


@kernel
def _encode(
    share: Share,
    boxes: Buffer,
    columns: int,
    labels: Buffer,
    classes: int,
    x_axis: _Axis,
    y_axis: _Axis,
    min_overlap: float,
    min_radius: int,
    lenient: bool,
    centres: Buffer,
    radii: Buffer,
    codes: Buffer,
    indices: Buffer,
    mask: Buffer,
) -> None:
    """Fills one row of each output from each row of (B·M, columns) `boxes`."""
    for row in range(share.start, share.stop):
        box = boxes + row * columns
        x, u = _locate(box[0], x_axis, lenient)
        y, v = _locate(box[1], y_axis, lenient)
        length = _in_cells(box[3], x_axis)
        breadth = _in_cells(box[4], y_axis)
        has_area = length > 0 and breadth > 0
        is_on_map = 0 <= x < x_axis.cells and 0 <= y < y_axis.cells
        is_kept = has_area and is_on_map and 0 <= labels[row] < classes and (lenient != 0 or _is_sound(box))
        centres[2 * row] = x
        centres[2 * row + 1] = y
        radii[row] = max(min_radius, _radius(length, breadth, min_overlap) if has_area else 0)
        indices[row] = y * x_axis.cells + x if is_kept else 0
        mask[row] = int(is_kept)

        code = codes + row * (columns + 1)
        if not is_kept:
            clear(code, columns + 1)
            continue
        code[0] = u
        code[1] = v
        code[2] = box[2]
        for side in range(3, 6):
            code[side] = math.log(box[side])
        code[6] = math.sin(box[6])
        code[7] = math.cos(box[6])
        for extra in range(BOX_COLUMNS, columns):
            code[extra + 1] = box[extra]


@kernel
def _draw(
    share: Share,
    centres: Buffer,
    radii: Buffer,
    labels: Buffer,
    mask: Buffer,
    boxes: int,
    classes: int,
    width: int,
    height: int,
    heatmap: Buffer,
) -> None:
    """Fills planes of the (B·classes, height, width) `heatmap` from the scans' `boxes` rows each."""
    for unit in range(share.start, share.stop):
        scan, label = divmod(unit, classes)
        plane = heatmap + unit * height * width
        clear(plane, height * width)
        for row in range(scan * boxes, (scan + 1) * boxes):
            if labels[row] == label and mask[row]:
                _draw_gaussian(plane, width, height, centres[2 * row], centres[2 * row + 1], radii[row])


@inline
def _draw_gaussian(plane: Buffer, width: int, height: int, x: int, y: int, radius: int) -> None:
    sigma = (2 * radius + 1) / 6
    falloff = -0.5 / (sigma * sigma)
    stop = min(width, x + radius + 1)
    for line in range(max(0, y - radius), min(height, y + radius + 1)):
        along = float(line - y)
        for column in range(max(0, x - radius), stop, lanes(plane)):
            across = lane_numbers(plane) + (column - x)
            heat = exp((across * across + along * along) * falloff)
            before = load(plane, line * width + column, stop - column)
            store(plane, line * width + column, where(heat > before, heat, before), stop - column)
