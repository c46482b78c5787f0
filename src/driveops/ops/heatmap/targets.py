from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.symbols import holds
from driveops.core.tensors import compute_dtype
from driveops.ops.heatmap import geometry, plan, reference
from driveops.ops.heatmap.geometry import BOX_COLUMNS, FAR


@result
class HeatmapTargets(NamedTuple):
    """What a centre head should predict for B scans of M boxes. Row m belongs to box m, and is zero if that is skipped.

    Attributes:
        heatmap: (B, classes, Y, X) f32. It is exactly 1 at each centre.
        codes: (B, M, K + 1) for boxes of K columns: the centre's place within its cell, z, the logarithms of the three
            sizes, the sine and cosine of the yaw, and the extra columns.
        indices: (B, M) int64, y·X + x of the centre's cell.
        mask: (B, M) bool, False for a skipped box.
    """

    heatmap: Tensor
    codes: Tensor
    indices: Tensor
    mask: Tensor


def heatmap_targets(
    boxes: Tensor | Sequence[Tensor],
    labels: Tensor | Sequence[Tensor],
    classes: int,
    grid_size: Sequence[int],
    point_range: Sequence[float],
    *,
    min_overlap: float = 0.1,
    min_radius: int = 2,
) -> HeatmapTargets:
    """CenterPoint's targets for a batch. `decode_heatmap` turns them back into the boxes.

    A box is skipped if its centre is off the map, its label is not from 0 to classes − 1, a side is not positive, or
    one of its first seven values is not finite. So zeros can pad a batch, and a head for some of the classes can
    subtract its first class from the labels. Autocast casts nothing, and there is no gradient.

    Args:
        boxes: (B, M, K) with K of at least 7, or a list of (M, K) for each scan.
        labels: (B, M) integers, or a list of (M,).
        grid_size: (X, Y), the cells of the map, which covers the x and y of `point_range`.
        point_range: (x, y, z) of the lower corner, then of the upper one.
        min_overlap: The IoU in CornerNet's formula for the radius of a box's Gaussian.
        min_radius: In cells.
    """
    boxes, labels = _padded(boxes, labels)
    classes = checks.integer("classes", classes, minimum=1)
    sides = checks.integers("grid_size", grid_size, 2, minimum=1)
    min_overlap = checks.number("min_overlap", min_overlap, 0, 1)
    min_radius = checks.integer("min_radius", min_radius, 0, FAR)
    bounds = geometry.read_range(point_range)
    stride = 1.0
    lenient = False
    found = ENCODE.call(boxes, labels, classes, sides, bounds, stride, min_overlap, min_radius, lenient)
    centres, radii, codes, indices, mask = found
    return HeatmapTargets(DRAW.call(centres, radii, labels, mask, classes, sides), codes, indices, mask)


def _padded(boxes: Any, labels: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(boxes, (list, tuple)):
        checks.tensors(boxes=boxes, labels=labels)
        return boxes, labels
    if not isinstance(labels, (list, tuple)):
        raise TypeError(f"labels must be a list, as boxes is; got {type(labels).__name__}")
    if not 0 < len(boxes) == len(labels):
        raise ValueError(f"boxes and labels must hold as many scans, and at least one; got {len(boxes)}, {len(labels)}")
    for scan, (rows, row_labels) in enumerate(zip(boxes, labels, strict=True)):
        name = f"boxes[{scan}]"
        labels_name = f"labels[{scan}]"
        checks.tensors(**{name: rows, labels_name: row_labels})
        checks.rank(name, rows, 2, "(M, K)")
        checks.shape(name, rows, (rows.shape[0], boxes[0].shape[1]), "(M, K)")
        checks.shape(labels_name, row_labels, (rows.shape[0],), "(M,)")
        checks.dtype(name, rows, (boxes[0].dtype,))
        checks.dtype(labels_name, row_labels, checks.INTEGERS)
        checks.same_device("boxes[0]", boxes[0], **{name: rows, labels_name: row_labels})
    wide_labels = [each.long() for each in labels]
    return pad_sequence(list(boxes), batch_first=True), pad_sequence(wide_labels, batch_first=True)


def _check_grid(classes: int, grid_size: list[int]) -> None:
    checks.integer("classes", classes, minimum=1)
    geometry.check_sides("grid_size", *checks.one_for_each_axis("grid_size", grid_size, 2, minimum=1))


def _infer_codes(
    boxes: Tensor,
    labels: Tensor,
    classes: int,
    grid_size: list[int],
    bounds: list[float],
    stride: float,
    min_overlap: float,
    min_radius: int,
    lenient: bool,
) -> tuple[Tensor, ...]:
    if boxes.dim() != 3 or not holds(boxes.shape[2] >= BOX_COLUMNS):
        raise ValueError(f"boxes must have shape (B, M, K) with K at least 7, got {tuple(boxes.shape)}")
    rows = tuple(boxes.shape[:2])
    checks.dtype("boxes", boxes, checks.FLOATS)
    checks.shape("labels", labels, rows, "(B, M)")
    checks.dtype("labels", labels, checks.INTEGERS)
    checks.same_device("boxes", boxes, labels=labels)
    _check_grid(classes, grid_size)
    geometry.check_range(bounds)
    checks.number("stride", stride, 1 / FAR, FAR)
    checks.number("min_overlap", min_overlap, 0, 1)
    checks.integer("min_radius", min_radius, 0, FAR)
    return (
        boxes.new_empty((*rows, 2), dtype=torch.int32),
        boxes.new_empty(rows, dtype=torch.int32),
        boxes.new_empty((*rows, boxes.shape[2] + 1), dtype=compute_dtype(boxes.dtype)),
        boxes.new_empty(rows, dtype=torch.int64),
        boxes.new_empty(rows, dtype=torch.bool),
    )


def _infer_heatmap(
    centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> Tensor:
    checks.rank("radii", radii, 2, "(B, M)")
    rows = tuple(radii.shape)
    checks.shape("centres", centres, (*rows, 2), "(B, M, 2)")
    checks.shape("labels", labels, rows, "(B, M)")
    checks.shape("mask", mask, rows, "(B, M)")
    checks.dtype("centres", centres, (torch.int32,))
    checks.dtype("radii", radii, (torch.int32,))
    checks.dtype("labels", labels, checks.INTEGERS)
    checks.dtype("mask", mask, (torch.bool,))
    checks.same_device("centres", centres, radii=radii, labels=labels, mask=mask)
    _check_grid(classes, grid_size)
    width, height = grid_size
    checks.fits_memory("grid_size, with so many classes,", rows[0] * classes * height * width * 4)
    return centres.new_empty((rows[0], classes, height, width), dtype=torch.float32)


_BACKENDS = Backends(__package__, cpu="cpu_targets", gpu="gpu_targets")

# Gives each box's centre cell, radius, code, index and mask. Its last argument and `stride` are for mx_driving:
# - Positions are divided by the size of a cell over `stride`, and then by `stride`, which rounds twice.
# - `lenient` rounds cells toward zero, and judges a box by its centre and its first two sides alone.
ENCODE = Operator(
    "heatmap_codes(Tensor boxes, Tensor labels, int classes, int[] grid_size, float[] bounds, float stride, "
    "float min_overlap, int min_radius, bool lenient) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    backends=_BACKENDS,
    infer=_infer_codes,
    reference=reference.heatmap_codes,
    differentiable=False,
)
DRAW = Operator(
    "draw_heatmap(Tensor centres, Tensor radii, Tensor labels, Tensor mask, int classes, int[] grid_size) -> Tensor",
    backends=_BACKENDS,
    infer=_infer_heatmap,
    reference=reference.draw_heatmap,
    plan=plan.draw_heatmap,
    differentiable=False,
)
allow_changing_numbers(ENCODE, bounds=geometry.ANY_RANGE, stride=1.0, min_overlap=0.1)
allow_changing_numbers(DRAW)

publish(heatmap_targets, main=DRAW, helpers=(ENCODE,))
