"""Border align and pixel groups."""

from torch import Tensor

from driveops.compat.shared.outputs import add_to, fill
from driveops.core import checks
from driveops.ops.dense.pixel_groups import group_pixels
from driveops.ops.roi.borders import border_align, border_align_gradient


def border_align_forward(input: Tensor, boxes: Tensor, output: Tensor, argmax_idx: Tensor, pool_size: int) -> None:
    maxima, winners = border_align(input.detach(), boxes, pool_size)
    fill(output=(output, maxima), argmax_idx=(argmax_idx, winners))


def border_align_backward(
    grad_output: Tensor, boxes: Tensor, argmax_idx: Tensor, grad_input: Tensor, pool_size: int
) -> None:
    add_to(grad_input=(grad_input, border_align_gradient(grad_output, boxes, argmax_idx, grad_input, pool_size)))


def pixel_group(
    score: Tensor,
    mask: Tensor,
    embedding: Tensor,
    kernel_label: Tensor,
    kernel_contour: Tensor,
    kernel_region_label: int,
    distance_threshold: float,
) -> list[list[float]]:
    checks.tensors(kernel_contour=kernel_contour)
    return group_pixels(score, mask, embedding, kernel_label, kernel_contour, kernel_region_label, distance_threshold)
