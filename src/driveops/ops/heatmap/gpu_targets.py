"""Two launches: one codes the boxes, and one writes every cell of the heat map once, without atomics."""

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, load_f32, program, split, unfused_product
from driveops.ops._shared.boxes.gpu_angles import cos_and_sin
from driveops.ops.heatmap import geometry, gpu_plan

_FAR = tl.constexpr(float(geometry.FAR))
_BOX_COLUMNS = tl.constexpr(geometry.BOX_COLUMNS)
_INFINITY = tl.constexpr(float("inf"))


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
    size_x, size_y = geometry.cell_size(bounds, width, height)
    x_axis = (bounds[0], size_x / stride, stride, float(width))
    y_axis = (bounds[1], size_y / stride, stride, float(height))
    count = labels.numel()
    rows = (boxes.contiguous(), count, boxes.shape[2], labels.contiguous())
    overlap = (min_overlap, 4 * min_overlap * (1 - min_overlap))
    _encode(gpu_plan.for_boxes(count), *rows, classes, x_axis, y_axis, overlap, min_radius, int(lenient), *outputs)


def draw_heatmap(
    heatmap: Tensor, centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> None:
    plan = gpu_plan.draw_heatmap(platform_of(radii.device), centres, radii, labels, mask, classes, grid_size)
    rows = (centres.contiguous(), radii.contiguous(), labels.contiguous(), mask.contiguous())
    _draw(plan, *rows, radii.shape[1], classes, *grid_size, heatmap)


@triton.jit
def _in_cells(length: tl.tensor, axis: tl.tuple) -> tl.tensor:
    _, step, stride, _ = axis
    return tl.div_rn(tl.div_rn(length, step), stride)


@triton.jit
def _locate(position: tl.tensor, axis: tl.tuple, toward_zero: tl.tensor) -> tl.tuple:
    """The cell, which is −FAR for NaN; the place within it; and whether it is on the map."""
    low, _, _, cells = axis
    place = _in_cells(position - low, axis)
    cell = tl.where(toward_zero & (place < 0), tl.ceil(place), tl.floor(place))
    number = tl.where(cell > -_FAR, tl.minimum(cell, _FAR), -_FAR).to(tl.int32)
    return number, place - cell, (cell >= 0) & (cell < cells)


@kernel
def _encode(
    boxes: tl.tensor,
    count: Size,
    columns: Size,
    labels: tl.tensor,
    classes: Size,
    x_axis: tl.tuple,
    y_axis: tl.tuple,
    overlap: tl.tuple,
    min_radius: Size,
    lenient: Size,
    centres: tl.tensor,
    radii: tl.tensor,
    codes: tl.tensor,
    indices: tl.tensor,
    mask: tl.tensor,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of rows of each output. `overlap` is the two coefficients of the radius."""
    row = program(INDEX) * BOXES + tl.arange(0, BOXES)
    wanted = row < count
    box = boxes + row * columns
    x, u, has_column = _locate(load_f32(box, wanted), x_axis, lenient != 0)
    y, v, has_line = _locate(load_f32(box + 1, wanted), y_axis, lenient != 0)
    length = _in_cells(load_f32(box + 3, wanted), x_axis)
    breadth = _in_cells(load_f32(box + 4, wanted), y_axis)
    has_area = (length > 0) & (breadth > 0)
    is_sound = load_f32(box + 5, wanted) > 0
    for column in tl.static_range(_BOX_COLUMNS):
        is_sound &= tl.abs(load_f32(box + column, wanted)) < _INFINITY
    label = tl.load(labels + row, mask=wanted, other=-1)
    is_kept = has_area & has_column & has_line & (label >= 0) & (label < classes) & (is_sound | (lenient != 0))

    by_sides, by_area = overlap
    linear = unfused_product(length + breadth, by_sides)
    radius = tl.sqrt_rn(unfused_product(linear, linear) + unfused_product(length * breadth, by_area)) - linear
    radius = tl.where(has_area & (tl.abs(radius) < _INFINITY), tl.minimum(radius, _FAR), 0.0).to(tl.int32)
    tl.store(radii + row, tl.maximum(radius, min_radius), mask=wanted)
    tl.store(centres + 2 * row, x, mask=wanted)
    tl.store(centres + 2 * row + 1, y, mask=wanted)
    _, _, _, width = x_axis
    tl.store(indices + row, tl.where(is_kept, y.to(tl.int64) * tl.cast(width, tl.int64) + x, 0), mask=wanted)
    tl.store(mask + row, is_kept, mask=wanted)

    code = codes + row * (columns + 1)
    cos, sin = cos_and_sin(load_f32(box + 6, is_kept))
    tl.store(code, tl.where(is_kept, u, 0.0), mask=wanted)
    tl.store(code + 1, tl.where(is_kept, v, 0.0), mask=wanted)
    tl.store(code + 2, load_f32(box + 2, is_kept), mask=wanted)
    for side in tl.static_range(3, 6):
        tl.store(code + side, tl.where(is_kept, tl.log(load_f32(box + side, is_kept)), 0.0), mask=wanted)
    tl.store(code + 6, sin, mask=wanted)
    tl.store(code + 7, tl.where(is_kept, cos, 0.0), mask=wanted)
    for extra in range(_BOX_COLUMNS, columns):
        tl.store(code + extra + 1, load_f32(box + extra, is_kept), mask=wanted)


@kernel
def _draw(
    centres: tl.tensor,
    radii: tl.tensor,
    labels: tl.tensor,
    mask: tl.tensor,
    boxes: Size,
    classes: Size,
    width: Size,
    height: Size,
    heatmap: tl.tensor,
    CELLS: tl.constexpr,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Finds the few boxes that reach the lines of a block of cells, and draws those one by one."""
    area = height.to(INDEX) * width
    plane, block = split(program(INDEX), tl.cdiv(area, CELLS))
    scan, label = split(plane, classes)
    cell = block * CELLS + tl.arange(0, CELLS)
    line, column = split(cell, width)
    first_line = block * CELLS // width
    last_line = (block * CELLS + CELLS - 1) // width
    heat = tl.zeros((CELLS,), tl.float32)
    stop = (scan + 1) * boxes
    for first in range(scan * boxes, stop, BOXES):
        rows = first + tl.arange(0, BOXES).to(INDEX)
        is_ours = tl.load(labels + rows, mask=rows < stop, other=-1) == label
        is_ours &= tl.load(mask + rows, mask=is_ours, other=0) != 0
        middle = tl.load(centres + 2 * rows + 1, mask=is_ours, other=0).to(tl.int64)
        reach = tl.load(radii + rows, mask=is_ours, other=0)
        waiting = tl.where(is_ours & (middle + reach >= first_line) & (middle - reach <= last_line), rows, stop)
        row = tl.min(waiting)
        while row < stop:
            heat = tl.maximum(heat, _gaussian(centres + 2 * row, tl.load(radii + row), column, line))
            row = tl.min(tl.where(waiting > row, waiting, stop))
    tl.store(heatmap + plane * area + cell, heat, mask=cell < area)


@triton.jit
def _gaussian(centre: tl.tensor, radius: tl.tensor, column: tl.tensor, line: tl.tensor) -> tl.tensor:
    across = tl.abs(column - tl.load(centre).to(tl.int64))
    along = tl.abs(line - tl.load(centre + 1).to(tl.int64))
    sigma = (2 * radius.to(tl.float32) + 1) / 6
    square = across.to(tl.float32) * across.to(tl.float32) + along.to(tl.float32) * along.to(tl.float32)
    return tl.where(tl.maximum(across, along) <= radius, tl.exp(square * (-0.5 / (sigma * sigma))), 0.0)
