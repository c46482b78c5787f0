"""Boxes as the kernels read them: a table with one row for each field of `Box`, and one column for each box."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.exporting import is_exporting_onnx
from driveops.core.tensors import widest_dtype

MEASURES = ("area", "iou", "iou_3d")
AREA = MEASURES.index("area")
IOU = MEASURES.index("iou")
PARAMETERS = 7  # Of a box: x, y, z, dx, dy, dz and yaw. Any further columns are never read.
FOOTPRINT = [0, 1, 3, 4, 6]  # The five columns of a BEV box, among seven.


class Box(NamedTuple):
    """The rows of a table. Each is a tensor here, and a vector or a block in a kernel."""

    x: Any
    y: Any
    z: Any
    half_x: Any
    half_y: Any
    half_z: Any
    cos: Any
    sin: Any
    radius: Any  # Of the circle round the footprint; −inf for a void box, which is then near nothing.


def check_boxes(
    name: str, boxes: Tensor, columns: tuple[int, ...], ranks: tuple[int, ...] | None, layout: str, extras: bool = False
) -> None:
    """With `extras`, a box of seven columns may have more after them, such as its velocity."""
    has_rank = boxes.dim() > 0 and (ranks is None or boxes.dim() in ranks)
    if not has_rank or not (boxes.shape[-1] in columns or (extras and boxes.shape[-1] > PARAMETERS)):
        widths = (*columns, "7 + E") if extras else columns
        expected = " or ".join(f"({layout}, {width})" for width in widths)
        raise ValueError(f"{name} must have shape {expected}, got {tuple(boxes.shape)}")
    checks.dtype(name, boxes, checks.FLOATS)


def as_rows(boxes: Tensor) -> Tensor:
    """(boxes, columns). It is a view if the strides allow."""
    return boxes if boxes.dim() == 2 else boxes.reshape(boxes.shape[:-1].numel(), boxes.shape[-1])


def footprints(boxes: Tensor) -> Tensor:
    """(…, 5) of (…, 7 + E) or (…, 5). Indexing with a list would copy the list to the device, and wait for that."""
    if boxes.shape[-1] == len(FOOTPRINT):
        return boxes
    return torch.cat((boxes[..., :2], boxes[..., 3:5], boxes[..., 6:7]), dim=-1)


def describe(boxes: Tensor, dtype: torch.dtype, solid: bool) -> Box:
    """Of (…, 7 + E) or (…, 5) boxes. Unless `solid`, z and the height are not read.

    A box is void if a side is not positive or a value is not finite. Its other fields are then harmless stand-ins.
    """
    boxes = boxes[..., :PARAMETERS].to(dtype)
    if not solid:
        x, y, dx, dy, yaw = (boxes[..., column] for column in (FOOTPRINT if boxes.shape[-1] == 7 else range(5)))
        boxes = torch.stack((x, y, torch.zeros_like(x), dx, dy, torch.ones_like(x), yaw), dim=-1)
    is_valid = boxes.isfinite().all(dim=-1) & (boxes[..., 3:6] > 0).all(dim=-1)
    x, y, z, dx, dy, dz, yaw = torch.where(is_valid[..., None], boxes, 1).unbind(-1)
    # In f64, so that every device rounds to the same f32.
    angle = yaw.to(widest_dtype(boxes.device))
    diagonal = (dx * dx + dy * dy).sqrt() if is_exporting_onnx() else torch.hypot(dx, dy)  # ONNX has no hypot.
    radius = torch.where(is_valid, diagonal.detach() / 2, -torch.inf)
    return Box(x, y, z, dx / 2, dy / 2, dz / 2, angle.cos().to(dtype), angle.sin().to(dtype), radius)


def make_table(boxes: Tensor, dtype: torch.dtype, solid: bool) -> Tensor:
    """(9, boxes), with the fields of `Box`."""
    return torch.stack(describe(as_rows(boxes), dtype, solid))


def turned_back(x: Tensor, y: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """A vector in the box's own axes."""
    return x * box.cos + y * box.sin, y * box.cos - x * box.sin


def by_falling_score(scores: Tensor) -> Tensor:
    """Equal scores keep their order, and NaN counts as −inf."""
    return scores.nan_to_num(nan=-torch.inf, posinf=torch.inf, neginf=-torch.inf).argsort(descending=True, stable=True)


def check_points_and_boxes(points: Tensor, boxes: Tensor) -> None:
    if points.dim() not in (2, 3) or points.shape[-1] < 3:
        raise ValueError(f"points must have shape (N, F) or (B, N, F) with F at least 3, got {tuple(points.shape)}")
    checks.dtype("points", points, checks.FLOATS)
    check_boxes("boxes", boxes, (7,), (points.dim(),), "M" if points.dim() == 2 else "B, M", extras=True)
    checks.shape("boxes", boxes, (*points.shape[:-2], *boxes.shape[-2:]), "(B, M, 7 + E)")
    checks.same_device("points", points, boxes=boxes)
