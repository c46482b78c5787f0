"""`lattice.describe` in one launch, and the Triton functions that place a box's samples on the map."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import THREADS, launch
from driveops.core.plan import ceil_div
from driveops.gpu import bilinear
from driveops.gpu.kernel import Size, kernel, program, unfused_product
from driveops.ops._shared.boxes.gpu_angles import cos_and_sin
from driveops.ops._shared.boxes.gpu_table import is_finite, read_footprints
from driveops.ops._shared.boxes.table import as_rows
from driveops.ops.roi.rotated.lattice import MOST_SAMPLES, Lattice

_FIELDS = tl.constexpr(len(Lattice._fields))
_LONGEST_SIDE = tl.constexpr(MOST_SAMPLES)


def describe(
    batch: int, boxes: Tensor, images: Tensor | None, bins: tuple[int, int], samples: int, any_sides: bool
) -> tuple[Tensor, Tensor]:
    """(boxes, fields of a `Lattice`), and each box's image. A box that gives zeros has −1, and no samples."""
    rows = as_rows(boxes)
    lattices = rows.new_empty((len(rows), len(Lattice._fields)))
    checked_images = rows.new_empty(len(rows), dtype=torch.int64)
    plan = launch(ceil_div(len(rows), THREADS), BOXES=THREADS)
    of_images = (images, 0 if images is None else images.stride(0), batch)
    _tabulate(
        plan, rows, *rows.stride(), len(rows), *of_images, *bins, samples, int(any_sides), lattices, checked_images
    )
    return lattices, checked_images


@kernel
def _tabulate(
    boxes: tl.tensor,
    box_stride: Size,
    column_stride: Size,
    count: Size,
    images: tl.tensor,
    image_stride: Size,
    batch: Size,
    rows: Size,
    columns: Size,
    samples: Size,
    any_sides: Size,
    lattices: tl.tensor,
    checked_images: tl.tensor,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Without `images`, each image has equally many consecutive boxes."""
    box = program(INDEX) * BOXES + tl.arange(0, BOXES)
    wanted = box < count
    x, y, dx, dy, yaw = read_footprints(boxes + box * box_stride, tl.cast(column_stride, INDEX), wanted, 5)
    image = box // (count // batch) if images is None else tl.load(images + box * image_stride, mask=wanted, other=0)
    is_valid = is_finite(x) & is_finite(y) & is_finite(dx) & is_finite(dy) & is_finite(yaw)
    is_valid &= (image >= 0) & (image < batch)
    is_valid &= ((dx > 0) & (dy > 0)) | ((any_sides != 0) & (samples > 0))
    is_valid &= ((dx <= _LONGEST_SIDE) & (dy <= _LONGEST_SIDE)) | (samples > 0)
    cos, sin = cos_and_sin(tl.where(is_valid, yaw, 0.0))
    samples_x, step_x = _divide(dx, columns, samples)
    samples_y, step_y = _divide(dy, rows, samples)
    lattice = Lattice(x - 0.5, y - 0.5, cos, sin, dx * 0.5, dy * 0.5, step_x, step_y, samples_x, samples_y)
    for field in tl.static_range(_FIELDS):
        tl.store(lattices + box * _FIELDS + field, tl.where(is_valid, lattice[field], 0.0), mask=wanted)
    tl.store(checked_images + box, tl.where(is_valid, image, -1), mask=wanted)


@triton.jit
def _divide(side: tl.tensor, bins: tl.tensor, samples: tl.tensor) -> tl.tuple:
    """How many samples a bin has along a side, and how far apart they are."""
    divisor = tl.zeros_like(side) + bins
    count = tl.where(samples > 0, samples, tl.maximum(tl.ceil(tl.div_rn(side, divisor)), 1.0))
    return count, tl.div_rn(side, count * divisor)


@triton.jit
def load_lattice(lattices: tl.tensor, box: tl.tensor) -> Lattice:
    """Of one box, with its counts of samples as integers."""
    row = lattices + box * _FIELDS
    return Lattice(
        tl.load(row),
        tl.load(row + 1),
        tl.load(row + 2),
        tl.load(row + 3),
        tl.load(row + 4),
        tl.load(row + 5),
        tl.load(row + 6),
        tl.load(row + 7),
        tl.load(row + 8).to(tl.int32),
        tl.load(row + 9).to(tl.int32),
    )


@triton.jit
def locate(
    box: Lattice,
    row: tl.tensor,
    column: tl.tensor,
    wanted: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    EXTEND_EDGES: tl.constexpr,
) -> bilinear.Cell:
    """The cells of those samples of the lattice."""
    along = unfused_product(column.to(tl.float32) + 0.5, box.step_x) - box.half_x
    beside = unfused_product(row.to(tl.float32) + 0.5, box.step_y) - box.half_y
    y = (unfused_product(along, box.sin) + unfused_product(beside, box.cos)) + box.y
    x = (unfused_product(along, box.cos) - unfused_product(beside, box.sin)) + box.x
    if EXTEND_EDGES:
        wanted &= (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
        y = tl.minimum(tl.maximum(y, 0.0), height - 1.0)
        x = tl.minimum(tl.maximum(x, 0.0), width - 1.0)
    return bilinear.locate(y, x, wanted, height, width)


@triton.jit
def may_reach(box: Lattice, top: tl.tensor, left: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """Whether a sample can have a corner in a square of pixels. Rounding keeps order, so none passes the reach."""
    reach_y = tl.abs(unfused_product(box.half_x, box.sin)) + tl.abs(unfused_product(box.half_y, box.cos))
    reach_x = tl.abs(unfused_product(box.half_x, box.cos)) + tl.abs(unfused_product(box.half_y, box.sin))
    meets_rows = (box.y + reach_y >= top - 1) & (box.y - reach_y <= top + SIDE)
    return meets_rows & (box.x + reach_x >= left - 1) & (box.x - reach_x <= left + SIDE)


@triton.jit
def weigh_pixels(
    box: Lattice,
    row: tl.tensor,
    column: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    EXTEND_EDGES: tl.constexpr,
) -> tl.tuple:
    """Each pixel's weight in one bin, and whether it is a corner of any of that bin's samples."""
    weight = tl.zeros(y.shape, tl.float32)
    is_corner = weight != 0
    samples = box.samples_x * box.samples_y
    for sample in range(samples):
        in_row = row * box.samples_y + sample // box.samples_x
        in_column = column * box.samples_x + sample % box.samples_x
        cell = locate(box, in_row, in_column, samples > 0, height, width, EXTEND_EDGES)
        touches = cell.live & (y >= cell.top) & (y <= cell.top + 1) & (x >= cell.left) & (x <= cell.left + 1)
        vertical = tl.where(y == cell.top, 1 - cell.down, cell.down)
        horizontal = tl.where(x == cell.left, 1 - cell.across, cell.across)
        weight += tl.where(touches, vertical * horizontal, 0.0)
        is_corner |= touches
    return weight / samples, is_corner
