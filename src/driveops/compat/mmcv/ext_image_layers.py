"""CARAFE and masked convolution. The latter has no gradient in mmcv, whose detectors mask it only in testing."""

from torch import Tensor

from driveops.compat.shared.outputs import fill
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.images import carafe
from driveops.ops.images.masked_conv import placed_at, windows_at


def carafe_forward(
    features: Tensor,
    masks: Tensor,
    rfeatures: Tensor,
    routput: Tensor,
    rmasks: Tensor,
    output: Tensor,
    kernel_size: int,
    group_size: int,
    scale_factor: int,
) -> None:
    """`rfeatures` carries the features to the backward pass. The other two of its kind are scratch."""
    upsampled = carafe.carafe(features, masks, kernel_size, group_size, scale_factor)
    fill(output=(output, upsampled), rfeatures=(rfeatures, features))


@outside_graphs
def carafe_backward(
    grad: Tensor, rfeatures: Tensor, masks: Tensor, *rest: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> None:
    """`rest` is four scratch tensors, and then the gradients of the features and the masks."""
    grad_features, grad_masks = rest[4:]
    found = carafe.carafe_backward(grad, rfeatures, masks, kernel_size, group_size, scale_factor)
    fill(grad_features=(grad_features, found[0]), grad_masks=(grad_masks, found[1]))


def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    checks.shape("im", im, (1, *im.shape[-3:]), "(1, C, H, W)")
    fill(col=(col, windows_at(im[0], mask_h_idx, mask_w_idx, (kernel_h, kernel_w), (pad_h, pad_w))))


def masked_col2im_forward(
    col: Tensor, mask_h_idx: Tensor, mask_w_idx: Tensor, im: Tensor, height: int, width: int, channels: int
) -> None:
    checks.shape("im", im, (1, channels, height, width), "(1, channels, height, width)")
    fill(im=(im, placed_at(im[0], mask_h_idx, mask_w_idx, col)[None]))
