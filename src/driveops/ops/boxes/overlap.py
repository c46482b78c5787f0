from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import autocast
from driveops.ops._shared.boxes.table import MEASURES, check_boxes
from driveops.ops.boxes import plan, reference


def box_overlap_bev(a: Tensor, b: Tensor, *, aligned: bool = False) -> Tensor:
    """The exact areas that rotated boxes share, seen from above. It is differentiable, and autocast casts to f32.

    A box is (x, y, z, dx, dy, dz, yaw) or (x, y, dx, dy, yaw): centre, size and counter-clockwise yaw in radians. One
    with a side that is not positive, or a value that is not finite, overlaps nothing. Columns after the seventh, such
    as a velocity, are ignored and get a zero gradient.

    Args:
        a: (N, 7 + E) or (N, 5).
        b: (M, 7 + E) or (M, 5).
        aligned: Pair each box with its own partner. `a` and `b` then have the same leading axes, of any number.

    Returns:
        (N, M), or the leading axes if aligned.
    """
    return _overlap(a, b, "area", aligned)


def box_iou_bev(a: Tensor, b: Tensor, *, aligned: bool = False) -> Tensor:
    """As `box_overlap_bev`, over the area of the union: from 0 to 1."""
    return _overlap(a, b, "iou", aligned)


def box_iou_3d(a: Tensor, b: Tensor, *, aligned: bool = False) -> Tensor:
    """As `box_iou_bev`, for the volumes of boxes with seven columns or more."""
    return _overlap(a, b, "iou_3d", aligned)


def _overlap(a: Tensor, b: Tensor, measure: str, aligned: bool) -> Tensor:
    checks.tensors(a=a, b=b)
    return (_ALIGNED if aligned else _PAIRWISE).call(a, b, measure)


def _check(a: Tensor, b: Tensor, measure: str, ranks: tuple[int, ...] | None) -> None:
    checks.one_of("measure", measure, MEASURES)
    for name, boxes in (("a", a), ("b", b)):
        check_boxes(name, boxes, (7,) if measure == "iou_3d" else (7, 5), ranks, "N" if ranks else "…", extras=True)
    checks.dtype("b", b, (a.dtype,))
    checks.same_device("a", a, b=b)


def _infer_pairwise(a: Tensor, b: Tensor, measure: str) -> Tensor:
    _check(a, b, measure, ranks=(2,))
    checks.fits_memory("every pair of a and b", a.shape[0] * b.shape[0] * a.element_size())
    return a.new_empty((a.shape[0], b.shape[0]))


def _infer_aligned(a: Tensor, b: Tensor, measure: str) -> Tensor:
    _check(a, b, measure, ranks=None)
    checks.shape("b", b, (*a.shape[:-1], b.shape[-1]), "with the leading axes of a")
    return a.new_empty(a.shape[:-1])


def _autocast(_: torch.dtype, a: Tensor, b: Tensor, measure: str) -> tuple[Any, ...]:
    return autocast(a, torch.float32), autocast(b, torch.float32), measure


_PAIRWISE = Operator(
    "box_overlap(Tensor a, Tensor b, str measure) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu_overlap", onnx="onnx"),
    infer=_infer_pairwise,
    reference=reference.box_overlap,
    plan=plan.box_overlap,
    autocast=_autocast,
)
define_backward(_PAIRWISE, "a", "b", backends=Backends(__package__, cpu="cpu", gpu="gpu_gradient"))
_ALIGNED = Operator(
    "aligned_box_overlap(Tensor a, Tensor b, str measure) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu_overlap", onnx="onnx"),
    infer=_infer_aligned,
    reference=reference.aligned_box_overlap,
    plan=plan.aligned_box_overlap,
    autocast=_autocast,
)
define_backward(_ALIGNED, "a", "b", backends=Backends(__package__, cpu="cpu", gpu="gpu_gradient"))

publish(box_overlap_bev, box_iou_bev, box_iou_3d, main=_PAIRWISE, helpers=(_ALIGNED,))
