"""The focal loss of mmcv and mx_driving. Pickles name it here."""

from torch import Tensor

from driveops.ops.losses.focal import with_any_alpha


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As `driveops.sigmoid_focal_loss`, in the dtype of `input`."""
    return with_any_alpha(input, target, gamma, alpha, weight, reduction).to(input.dtype)
