import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops.boxes.margin import reference


def overlap_with_margin(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """The (N, M) areas that boxes of seven columns or five share, as `reference` defines them. It has no gradient."""
    checks.tensors(a=a, b=b)
    return OVERLAP.call(a.detach(), b.detach(), margin)


def aligned_overlap_with_margin(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """As `overlap_with_margin`, but (N,): of each box with the one in its row."""
    checks.tensors(a=a, b=b)
    return _ALIGNED.call(a.detach(), b.detach(), margin)


def _check(a: Tensor, b: Tensor, margin: float) -> None:
    check_boxes("a", a, (7, 5), (2,), "N")
    check_boxes("b", b, (7, 5), (2,), "M")
    checks.same_device("a", a, b=b)
    checks.number("margin", margin, 0)


def _infer(a: Tensor, b: Tensor, margin: float) -> Tensor:
    _check(a, b, margin)
    checks.fits_memory("every pair of a and b", a.shape[0] * b.shape[0] * a.element_size())
    return a.new_empty((a.shape[0], b.shape[0]))


def _infer_iou(a: Tensor, b: Tensor, margin: float) -> Tensor:
    checks.dtype("a", a, (torch.float32, torch.float64))  # An area may overflow a half type.
    checks.dtype("b", b, (a.dtype,))
    return _infer(a, b, margin)


def _infer_aligned(a: Tensor, b: Tensor, margin: float) -> Tensor:
    _check(a, b, margin)
    checks.shape("b", b, tuple(a.shape), "of a")
    return a.new_empty(a.shape[0])


OVERLAP = Operator(
    "overlap_with_margin(Tensor a, Tensor b, float margin) -> Tensor",
    backends=Backends(__package__, cpu="cpu_overlap", gpu="gpu"),
    infer=_infer,
    reference=reference.overlap_with_margin,
    differentiable=False,
)
IOU = Operator(
    "iou_with_margin(Tensor a, Tensor b, float margin) -> Tensor",
    backends=Backends(__package__, cpu="cpu_overlap", gpu="gpu"),
    infer=_infer_iou,
    reference=reference.iou_with_margin,
    differentiable=False,
)
_ALIGNED = Operator(
    "aligned_overlap_with_margin(Tensor a, Tensor b, float margin) -> Tensor",
    backends=Backends(__package__, cpu="cpu_overlap", gpu="gpu"),
    infer=_infer_aligned,
    reference=reference.aligned_overlap_with_margin,
    differentiable=False,
)
