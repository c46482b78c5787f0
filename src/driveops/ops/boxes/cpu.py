"""Each lane is a pair. Boxes come as (9, boxes) tables, which for overlaps are f64 whatever the boxes' dtype."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.gradient import unpack
from driveops.core.plan import MOST_LANES
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, absolute, flag_bits, lanes, load, lowest_bit, splat, store, sum_lanes, where
from driveops.ops._shared.boxes.cpu_geometry import (
    are_near,
    gradient,
    in_footprint,
    load_boxes,
    overlap,
    repeat_box,
    turned_back,
)
from driveops.ops._shared.boxes.cpu_table import make_table
from driveops.ops._shared.boxes.table import FOOTPRINT, MEASURES, PARAMETERS
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.boxes import plan as cpu_plan

_Z_AND_HEIGHT = slice(2, PARAMETERS, 3)


class Sizes(NamedTuple):
    points: int  # N, of one scan.
    features: int  # F
    boxes: int  # M, of one scan.
    all_boxes: int  # B·M


def box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan = cpu_plan.box_overlap(settings.current_platform(), a, b)
    results = Scratch(MOST_LANES, torch.float64)
    _pairwise(plan, _table(a, measure), len(a), _table(b, measure), len(b), MEASURES.index(measure), output, results)


def aligned_box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan = cpu_plan.aligned_box_overlap(settings.current_platform(), a)
    with layout.filling(output, torch.float64) as results:
        _aligned(plan, _table(a, measure), _table(b, measure), output.numel(), MEASURES.index(measure), results)


def box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    grad_a, grad_b = unpack(gradients, needed)
    if grad_a is not None:
        _gradient_of_first(grad_a, grad, a, b, measure)
    if grad_b is not None:  # Every measure is symmetric.
        _gradient_of_first(grad_b, grad.T, b, a, measure)


def _gradient_of_first(grad_a: Tensor, grad: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    b_table = _table(b, measure)
    for rows in row_chunks(0, len(a), len(b)):  # So that no f64 copy of the whole gradient is made.
        chunk = a[rows]
        count = len(chunk)
        chunk_grad = layout.dense(grad[rows], torch.float64)
        sums = memory.empty(PARAMETERS * count, torch.float64)
        plan = cpu_plan.box_overlap(settings.current_platform(), chunk, b)
        _sum_gradients(plan, _table(chunk, measure), count, b_table, len(b), MEASURES.index(measure), chunk_grad, sums)
        _write_gradient(sums, grad_a[rows], measure)


def aligned_box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    grad_a, grad_b = unpack(gradients, needed)
    plan = cpu_plan.aligned_box_overlap(settings.current_platform(), a)
    pairs = grad.numel()
    grad = layout.dense(grad, torch.float64)
    a_table = _table(a, measure)
    b_table = _table(b, measure)
    for grad_boxes, own, other in ((grad_a, a_table, b_table), (grad_b, b_table, a_table)):
        if grad_boxes is not None:
            by_parameter = memory.empty(PARAMETERS * pairs, torch.float64)
            _aligned_gradients(plan, own, other, pairs, MEASURES.index(measure), grad, by_parameter)
            _write_gradient(by_parameter, grad_boxes, measure)


def points_in_boxes(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> None:
    plan = cpu_plan.points_in_boxes(settings.current_platform(), points, boxes)
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    table = make_table(boxes, dtype, solid=True)
    all_boxes = boxes.shape[:-1].numel()
    sizes = Sizes(points=points.shape[-2], features=points.shape[-1], boxes=boxes.shape[-2], all_boxes=all_boxes)
    _find_boxes(plan, sizes, layout.dense(points, dtype), table, every_box, output)


def _table(boxes: Tensor, measure: str) -> Tensor:
    return make_table(boxes, torch.float64, solid=measure == "iou_3d")


def _write_gradient(by_parameter: Tensor, grad_boxes: Tensor, measure: str) -> None:
    """From a kernel's (7, boxes) into (…, 7 + E) or (…, 5)."""
    by_box = by_parameter.view(PARAMETERS, *grad_boxes.shape[:-1]).movedim(0, -1)
    if grad_boxes.shape[-1] == len(FOOTPRINT):
        grad_boxes.copy_(by_box[..., FOOTPRINT])
        return
    grad_boxes[..., :PARAMETERS] = by_box
    grad_boxes[..., PARAMETERS:] = 0
    if measure != "iou_3d":
        grad_boxes[..., _Z_AND_HEIGHT] = 0


@kernel
def _pairwise(
    share: Share, a: Buffer, rows: int, b: Buffer, columns: int, measure: int, output: Buffer, results: Buffer
) -> None:
    """Fills (rows, columns) `output` with the overlap of each box of `a` with each of `b`.

    A vector of overlaps goes through `results`, which is f64, on its way to the output's own dtype.
    """
    for row in range(share.start, share.stop):
        box = repeat_box(a, rows, row)
        output_row = output + row * columns
        fill_row(output_row, 0.0, columns)
        for first in range(0, columns, lanes(b)):
            remaining = columns - first
            if flag_bits(are_near(box, b, columns, first, remaining)):
                others = load_boxes(b, columns, first, remaining)
                store(results, 0, overlap(box, others, measure))
                for lane in range(min(lanes(b), remaining)):
                    output_row[first + lane] = results[lane]


@kernel
def _aligned(share: Share, a: Buffer, b: Buffer, pairs: int, measure: int, output: Buffer) -> None:
    """Fills (pairs,) `output` with the overlap of each box of `a` with its partner in `b`."""
    for first in range(share.start, share.stop, lanes(a)):
        remaining = share.stop - first
        own = load_boxes(a, pairs, first, remaining)
        other = load_boxes(b, pairs, first, remaining)
        store(output, first, overlap(own, other, measure), remaining)


@kernel
def _aligned_gradients(
    share: Share, a: Buffer, b: Buffer, pairs: int, measure: int, grad: Buffer, grad_a: Buffer
) -> None:
    """Fills (7, pairs) `grad_a` from (pairs,) `grad`."""
    for first in range(share.start, share.stop, lanes(a)):
        remaining = share.stop - first
        own = load_boxes(a, pairs, first, remaining)
        other = load_boxes(b, pairs, first, remaining)
        gradients = gradient(own, other, measure, load(grad, first, remaining))
        for parameter in range(PARAMETERS):
            store(grad_a, parameter * pairs + first, gradients[parameter], remaining)


@kernel
def _sum_gradients(
    share: Share, a: Buffer, rows: int, b: Buffer, columns: int, measure: int, grad: Buffer, grad_a: Buffer
) -> None:
    """Fills (7, rows) `grad_a` from (rows, columns) `grad`: each box of `a` sums over the boxes of `b` near it."""
    for row in range(share.start, share.stop):
        box = repeat_box(a, rows, row)
        for parameter in range(PARAMETERS):
            grad_a[parameter * rows + row] = 0
        for first in range(0, columns, lanes(b)):
            remaining = columns - first
            if flag_bits(are_near(box, b, columns, first, remaining)):
                others = load_boxes(b, columns, first, remaining)
                gradients = gradient(box, others, measure, load(grad, row * columns + first, remaining))
                for parameter in range(PARAMETERS):
                    grad_a[parameter * rows + row] += sum_lanes(gradients[parameter])


@kernel
def _find_boxes(share: Share, sizes: Sizes, points: Buffer, table: Buffer, every_box: int, output: Buffer) -> None:
    """Tests each of (B, N, F) `points` against the M boxes of its scan.

    With `every_box`, `output` is (B, N, M) flags. Otherwise it is (B, N): the first box that holds the point, or −1.
    """
    for point in range(share.start, share.stop):
        position = points + point * sizes.features
        x = splat(points, position[0])
        y = splat(points, position[1])
        z = splat(points, position[2])
        scan = point // sizes.points
        found = -1
        for first in range(0, sizes.boxes, lanes(table)):
            remaining = sizes.boxes - first
            box = load_boxes(table, sizes.all_boxes, scan * sizes.boxes + first, remaining)
            along, beside = turned_back(x - box.x, y - box.y, box)
            inside = in_footprint(along, beside, box) & (absolute(z - box.z) <= box.half_z)
            if every_box:
                store(output, point * sizes.boxes + first, where(inside, splat(points, 1.0), 0.0), remaining)
            elif flag_bits(inside):
                found = first + lowest_bit(flag_bits(inside))
                break
        if not every_box:
            output[point] = found
