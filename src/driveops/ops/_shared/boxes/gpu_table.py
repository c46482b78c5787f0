"""`table.make_table` in f32 and one launch, and the Triton functions that give a kernel its boxes.

A kernel that meets each box once uses `read_boxes`. One that meets it many times uses `make_table` and `load_boxes`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import THREADS, launch
from driveops.core.plan import ceil_div
from driveops.gpu.kernel import Size, kernel, load_f32, program
from driveops.ops._shared.boxes.gpu_angles import cos_and_sin
from driveops.ops._shared.boxes.table import PARAMETERS, Box, as_rows


def make_table(boxes: Tensor, solid: bool, order: Tensor | None = None) -> Tensor:
    """(9, boxes), of (…, 7 + E) or (…, 5). With `order`, a permutation, column i describes box ``order[i]``."""
    rows = as_rows(boxes)
    count, columns = rows.shape
    table = rows.new_empty((len(Box._fields), count), dtype=torch.float32)
    plan = launch(ceil_div(count, THREADS), BOXES=THREADS)
    _tabulate(plan, rows, *rows.stride(), order, count, table, COLUMNS=min(columns, PARAMETERS), SOLID=solid)
    return table


@kernel
def _tabulate(
    boxes: tl.tensor,
    box_stride: Size,
    column_stride: Size,
    order: tl.tensor,
    count: Size,
    table: tl.tensor,
    COLUMNS: tl.constexpr,
    SOLID: tl.constexpr,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of the columns of (9, count) `table`."""
    index = program(INDEX) * BOXES + tl.arange(0, BOXES)
    wanted = index < count
    row = index if order is None else tl.load(order + index, mask=wanted, other=0)
    box = read_boxes(boxes + row * box_stride, tl.cast(column_stride, INDEX), wanted, COLUMNS, SOLID)
    store_boxes(table, count, index, wanted, box)


@triton.jit
def read_boxes(at: tl.tensor, step: tl.tensor, wanted: tl.tensor, COLUMNS: tl.constexpr, SOLID: tl.constexpr) -> Box:
    """`table.describe` of the boxes that begin at the pointers, with columns `step` apart. The unwanted are void."""
    x, y, dx, dy, yaw = read_footprints(at, step, wanted, COLUMNS)
    if SOLID:
        z = load_f32(at + 2 * step, wanted)
        dz = load_f32(at + 5 * step, wanted)
    else:
        z = tl.zeros(x.shape, tl.float32)
        dz = z + 1
    is_valid = is_finite(x) & is_finite(y) & is_finite(z) & is_finite(yaw)
    is_valid &= is_finite(dx) & is_finite(dy) & is_finite(dz) & (dx > 0) & (dy > 0) & (dz > 0)
    half_x = tl.where(is_valid, dx, 1.0) * 0.5
    half_y = tl.where(is_valid, dy, 1.0) * 0.5
    cos, sin = cos_and_sin(tl.where(is_valid, yaw, 1.0))
    return Box(
        tl.where(is_valid, x, 1.0),
        tl.where(is_valid, y, 1.0),
        tl.where(is_valid, z, 1.0),
        half_x,
        half_y,
        tl.where(is_valid, dz, 1.0) * 0.5,
        cos,
        sin,
        tl.where(is_valid, hypotenuse(half_x, half_y), float("-inf")),
    )


@triton.jit
def read_footprints(at: tl.tensor, step: tl.tensor, wanted: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """x, y, dx, dy and yaw as they are given, in f32. They are 0 where not wanted."""
    sizes = at + (2 if COLUMNS == 5 else 3) * step
    x = load_f32(at, wanted)
    y = load_f32(at + step, wanted)
    dx = load_f32(sizes, wanted)
    dy = load_f32(sizes + step, wanted)
    yaw = load_f32(at + (4 if COLUMNS == 5 else 6) * step, wanted)
    return x, y, dx, dy, yaw


@triton.jit
def load_boxes(table: tl.tensor, boxes: tl.tensor, index: tl.tensor, wanted: tl.tensor) -> Box:
    """From a (9, boxes) table. Those that are not wanted are void."""
    at = table + index
    step = tl.cast(boxes, index.dtype)
    return Box(
        load_f32(at, wanted),
        load_f32(at + step, wanted),
        load_f32(at + 2 * step, wanted),
        load_f32(at + 3 * step, wanted),
        load_f32(at + 4 * step, wanted),
        load_f32(at + 5 * step, wanted),
        load_f32(at + 6 * step, wanted),
        load_f32(at + 7 * step, wanted),
        tl.load(at + 8 * step, mask=wanted, other=float("-inf")),
    )


@triton.jit
def store_boxes(table: tl.tensor, boxes: tl.tensor, index: tl.tensor, wanted: tl.tensor, box: Box) -> None:
    """Into a (9, boxes) table."""
    for field in tl.static_range(len(box)):
        tl.store(table + field * tl.cast(boxes, index.dtype) + index, box[field], mask=wanted)


@triton.jit
def is_finite(value: tl.tensor) -> tl.tensor:
    return tl.abs(value) < float("inf")


@triton.jit
def hypotenuse(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Of sides that are not negative, without squares that would overflow or vanish."""
    longer = tl.maximum(a, b)
    ratio = tl.where(longer > 0, tl.minimum(a, b) / longer, 0.0)
    return longer * tl.sqrt(1 + ratio * ratio)
