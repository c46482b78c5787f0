from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.operator import Operator
from driveops.core.tensors import autocast
from driveops.ops.boxes.quadrilaterals import plan, reference


def quadrilateral_iou(a: Tensor, b: Tensor, *, aligned: bool = False) -> Tensor:
    """The exact area that quadrilaterals share, over that of their union. It has no gradient; autocast casts to f32.

    The four (x, y) corners go round the outline, either way, and it need not be convex. A quadrilateral that crosses
    itself, has no area, or has a value that is not finite overlaps nothing.

    Args:
        a: (N, 4, 2).
        b: (M, 4, 2).
        aligned: Pair each with its own partner. `a` and `b` then have the same leading axes, of any number.

    Returns:
        (N, M), or the leading axes if aligned.
    """
    checks.tensors(a=a, b=b)
    return _IOU.call(a.detach(), b.detach(), bool(aligned))


def check_pairs(a: Tensor, b: Tensor, aligned: bool) -> tuple[int, ...]:
    """Gives the result's shape."""
    for name, corners in (("a", a), ("b", b)):
        if not aligned:
            checks.rank(name, corners, 3, "(N, 4, 2)")
        checks.shape(name, corners, (*corners.shape[:-2], 4, 2), "(…, 4, 2)")
        checks.dtype(name, corners, checks.FLOATS)
    checks.dtype("b", b, (a.dtype,))
    checks.same_device("a", a, b=b)
    if aligned:
        checks.shape("b", b, tuple(a.shape), "with the leading axes of a")
        return tuple(a.shape[:-2])
    checks.fits_memory("every pair of a and b", a.shape[0] * b.shape[0] * a.element_size())
    return a.shape[0], b.shape[0]


def _autocast(_: torch.dtype, a: Tensor, b: Tensor, aligned: bool) -> tuple[Any, ...]:
    return autocast(a, torch.float32), autocast(b, torch.float32), aligned


_IOU = Operator(
    "quadrilateral_iou(Tensor a, Tensor b, bool aligned) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=lambda a, b, aligned: a.new_empty(check_pairs(a, b, aligned)),
    reference=reference.quadrilateral_iou,
    plan=plan.quadrilateral_iou,
    autocast=_autocast,
    differentiable=False,
)

publish(quadrilateral_iou, main=_IOU)
