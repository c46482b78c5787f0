"""Each lane is a pair. Overlaps are worked out in f64, whatever the boxes' dtype."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, absolute, flag_bits, lanes, load, lowest_bit, splat, store, sum_lanes, where
from driveops.ops._shared.boxes.cpu_geometry import are_near, gradient, load_boxes, overlap, repeat_box, turned_back
from driveops.ops._shared.boxes.table import FOOTPRINT, MEASURES, make_table
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.boxes.plan import plan_aligned, plan_pairwise, plan_points


def box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan, results = plan_pairwise(len(a), len(b), settings.current_platform()), Scratch(16, torch.float64)
    _pairwise(plan, _table(a, measure), len(a), _table(b, measure), len(b), MEASURES.index(measure), output, results)


def aligned_box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan = plan_aligned(output.numel(), settings.current_platform())
    with layout.filling(output, torch.float64) as wide:
        _aligned(plan, _table(a, measure), _table(b, measure), output.numel(), MEASURES.index(measure), wide)


def box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    for into, own, other, incoming in zip(unpack(gradients, needed), (a, b), (b, a), (grad, grad.T), strict=True):
        if into is None:
            continue
        others = (_table(other, measure), len(other), MEASURES.index(measure))
        for rows in row_chunks(0, len(own), len(other)):  # So that no f64 copy of the whole gradient is made.
            count, part = rows.stop - rows.start, layout.dense(incoming[rows], torch.float64)
            plan = plan_pairwise(count, len(other), settings.current_platform())
            columns = memory.empty(7 * count, torch.float64)
            _sum_gradients(plan, _table(own[rows], measure), count, *others, part, columns)
            _write_columns(columns, into[rows], measure)


def aligned_box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    pairs, tables, grad = grad.numel(), (_table(a, measure), _table(b, measure)), layout.dense(grad, torch.float64)
    for into, (own, other) in zip(unpack(gradients, needed), (tables, tables[::-1]), strict=True):
        if into is not None:
            columns, plan = memory.empty(7 * pairs, torch.float64), plan_aligned(pairs, settings.current_platform())
            _aligned_gradients(plan, own, other, pairs, MEASURES.index(measure), grad, columns)
            _write_columns(columns, into, measure)


def points_in_boxes(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> None:
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    table, sizes = make_table(boxes, dtype, solid=True), (*points.shape[-2:], boxes.shape[-2])
    plan = plan_points(points.shape[:-1].numel(), sizes[2], settings.current_platform())
    _find_boxes(plan, layout.dense(points, dtype), sizes, table, table.shape[1], every_box, output)


def _table(boxes: Tensor, measure: str) -> Tensor:
    return make_table(boxes, torch.float64, solid=measure == "iou_3d")


def _write_columns(columns: Tensor, into: Tensor, measure: str) -> None:
    """From (7, boxes)."""
    by_box = columns.view(7, *into.shape[:-1]).movedim(0, -1)
    into.copy_(by_box if into.shape[-1] == 7 else by_box[..., FOOTPRINT])
    if into.shape[-1] == 7 and measure != "iou_3d":
        into[..., 2::3] = 0


@kernel
def _pairwise(
    share: Share, a: Buffer, rows: int, b: Buffer, columns: int, measure: int, output: Buffer, results: Buffer
) -> None:
    for row in range(share.start, share.stop):
        box, into = repeat_box(a, rows, row), output + row * columns
        fill_row(into, 0.0, columns)
        for first in range(0, columns, lanes(b)):
            if flag_bits(are_near(box, b, columns, first, columns - first)):
                store(results, 0, overlap(box, load_boxes(b, columns, first, columns - first), measure))
                for lane in range(min(lanes(b), columns - first)):
                    into[first + lane] = results[lane]


@kernel
def _aligned(share: Share, a: Buffer, b: Buffer, pairs: int, measure: int, output: Buffer) -> None:
    for first in range(share.start, share.stop, lanes(a)):
        count = share.stop - first
        own, other = load_boxes(a, pairs, first, count), load_boxes(b, pairs, first, count)
        store(output, first, overlap(own, other, measure), count)


@kernel
def _aligned_gradients(
    share: Share, a: Buffer, b: Buffer, pairs: int, measure: int, grad: Buffer, columns: Buffer
) -> None:
    for first in range(share.start, share.stop, lanes(a)):
        count = share.stop - first
        own, other = load_boxes(a, pairs, first, count), load_boxes(b, pairs, first, count)
        parts = gradient(own, other, measure, load(grad, first, count))
        for column in range(7):
            store(columns, column * pairs + first, parts[column], count)


@kernel
def _sum_gradients(
    share: Share, a: Buffer, rows: int, b: Buffer, others: int, measure: int, grad: Buffer, columns: Buffer
) -> None:
    for row in range(share.start, share.stop):
        box = repeat_box(a, rows, row)
        for column in range(7):
            columns[column * rows + row] = 0
        for first in range(0, others, lanes(b)):
            count = others - first
            if flag_bits(are_near(box, b, others, first, count)):
                parts = gradient(
                    box, load_boxes(b, others, first, count), measure, load(grad, row * others + first, count)
                )
                for column in range(7):
                    columns[column * rows + row] += sum_lanes(parts[column])


@kernel
def _find_boxes(
    share: Share, points: Buffer, sizes: tuple[int, ...], table: Buffer, all_boxes: int, every_box: int, output: Buffer
) -> None:
    per_batch, features, boxes = sizes
    for point in range(share.start, share.stop):
        at, first_box, found = points + point * features, point // per_batch * boxes, -1
        x, y, z = splat(at, at[0]), splat(at, at[1]), splat(at, at[2])
        for first in range(0, boxes, lanes(table)):
            box = load_boxes(table, all_boxes, first_box + first, boxes - first)
            along, beside = turned_back(x - box.x, y - box.y, box)
            inside = (absolute(along) <= box.half_x) & (absolute(beside) <= box.half_y)
            inside &= (absolute(z - box.z) <= box.half_z) & (box.radius > 0)
            if every_box:
                store(output, point * boxes + first, where(inside, splat(at, 1.0), 0.0), boxes - first)
            elif flag_bits(inside):
                found = first + lowest_bit(flag_bits(inside))
                break
        if not every_box:
            output[point] = found
