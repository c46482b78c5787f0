"""Overlaps of every pair, from tables, and of aligned pairs, straight from the boxes."""

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops._shared.boxes.gpu_geometry import overlap
from driveops.ops._shared.boxes.gpu_table import load_boxes, make_table, read_boxes
from driveops.ops._shared.boxes.table import Box, as_rows
from driveops.ops.boxes import gpu_plan


def box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan = gpu_plan.box_overlap(platform_of(a.device), a, b)
    a_table = make_table(a, solid=measure == "iou_3d")
    b_table = make_table(b, solid=measure == "iou_3d")
    pairwise(plan, a_table, b_table, len(a), len(b), output, None, FUNCTION=area if measure == "area" else iou)


def aligned_box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan = gpu_plan.aligned_box_overlap(platform_of(a.device), a)
    a = as_rows(a)
    b = as_rows(b)
    _aligned(
        plan,
        a,
        *a.stride(),
        b,
        *b.stride(),
        len(a),
        output,
        A_COLUMNS=a.shape[1],
        B_COLUMNS=b.shape[1],
        MEASURE=measure,
    )


@triton.jit
def area(a: Box, b: Box, margin: tl.tensor) -> tl.tensor:
    """A FUNCTION for `pairwise`. It has no use for a margin."""
    return overlap(a, b, "area")


@triton.jit
def iou(a: Box, b: Box, margin: tl.tensor) -> tl.tensor:
    """As `area`. It is that of the volumes if the tables are solid."""
    return overlap(a, b, "iou")


@kernel
def pairwise(
    a: tl.tensor,
    b: tl.tensor,
    rows: Size,
    columns: Size,
    output: tl.tensor,
    margin: tl.tensor,
    FUNCTION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (rows, columns) `output` with ``FUNCTION(box of table a, box of table b, margin)``."""
    row_block, column_block = split(program(INDEX), tl.cdiv(columns, COLUMNS))
    row = row_block * ROWS + tl.arange(0, ROWS)[:, None]
    column = column_block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row_boxes = load_boxes(a, rows, row, row < rows)
    column_boxes = load_boxes(b, columns, column, column < columns)
    result = FUNCTION(row_boxes, column_boxes, margin)
    tl.store(output + row * columns + column, result, mask=(row < rows) & (column < columns))


@kernel
def _aligned(
    a: tl.tensor,
    a_stride: Size,
    a_step: Size,
    b: tl.tensor,
    b_stride: Size,
    b_step: Size,
    pairs: Size,
    output: tl.tensor,
    A_COLUMNS: tl.constexpr,
    B_COLUMNS: tl.constexpr,
    MEASURE: tl.constexpr,
    PAIRS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (pairs,) `output` with the overlap of each box of (pairs, A_COLUMNS) `a` with its partner."""
    pair = program(INDEX) * PAIRS + tl.arange(0, PAIRS)
    wanted = pair < pairs
    first = read_boxes(a + pair * a_stride, tl.cast(a_step, INDEX), wanted, A_COLUMNS, MEASURE == "iou_3d")
    second = read_boxes(b + pair * b_stride, tl.cast(b_step, INDEX), wanted, B_COLUMNS, MEASURE == "iou_3d")
    tl.store(output + pair, overlap(first, second, MEASURE), mask=wanted)
