"""The gradients of the samples, which `cpu_input_gradient` passes on. Each operator has its own way to get them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.cpu.kernel import helper
from driveops.cpu.matmul import OVERWRITE, Left, Matrix, multiply, scratch_matrix
from driveops.cpu.packing import pack_panels
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, panel_width
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import RegionPlan


class ImageTap(NamedTuple):
    """One tap of one offset group of one image. It has a sample for each output pixel."""

    image: int
    offset_group: int
    tap: int


class SampleGradients(NamedTuple):
    """A kernel helper, and what it reads.

    ``compute(sizes, operands, image_tap, pixels, count, sample_grads)`` fills the (count, C/Gd) `sample_grads` with
    the gradients of the samples of the output pixels that `pixels` lists.
    """

    compute: Callable[..., None]
    operands: Any


class Product(NamedTuple):
    """A convolution's sample gradients are rows of the incoming gradient times the weights."""

    grad: Buffer  # (N·Ho·Wo, Cout)
    panels: Buffer  # For each segment and tap, a (Cout/groups, segment) matrix.
    segment: int  # `Geometry.segment`
    gathered: Matrix  # Room for a tile of rows of `grad`.


def of_convolution(
    plan: RegionPlan, sizes: Geometry, grad_rows: Tensor, weight: Tensor, factors: torch.dtype
) -> SampleGradients:
    group_outputs = sizes.out_channels // sizes.groups
    segment = sizes.segment
    group_segments = sizes.channels // sizes.groups // segment
    by_segment = weight.reshape(sizes.groups, group_outputs, group_segments, segment, sizes.taps)
    panels = pack_panels(by_segment.permute(0, 2, 4, 1, 3), factors)  # (groups, segments, K, Cout/groups, segment)
    gathered = scratch_matrix(plan.tile, group_outputs, factors)
    return SampleGradients(_multiply_by_weights, Product(grad_rows, panels, segment, gathered))  # type: ignore[arg-type]


def of_unfold(grad_rows: Tensor) -> SampleGradients:
    return SampleGradients(_gather_unfolded, grad_rows)


@helper
def _multiply_by_weights(
    sizes: Geometry, product: Product, image_tap: ImageTap, pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    """Gathers the pixels' rows of the incoming gradient, and multiplies them by the weights of each segment."""
    image, offset_group, tap = image_tap
    group_channels = sizes.channels // sizes.groups
    group_outputs = sizes.out_channels // sizes.groups
    width = sizes.channels // sizes.offset_groups
    panel_size = group_outputs * panel_width(product.panels)
    panels_per_matrix = (product.segment + panel_width(product.panels) - 1) // panel_width(product.panels)
    gathered = product.gathered
    # In rising order, so that each segment overwrites the overhang of the one before.
    for start in range(0, width, product.segment):
        channel = offset_group * width + start
        if start == 0 or channel % group_channels == 0:  # The segments of one group use the same rows.
            group = channel // group_channels
            grad = product.grad + (image * sizes.pixels * sizes.out_channels + group * group_outputs)
            for sample in range(count):
                row = grad + pixels[sample] * sizes.out_channels
                copy_row(row, gathered.data + sample * gathered.pitch, group_outputs)
        matrix = (channel // product.segment) * sizes.taps + tap
        panels = product.panels + matrix * panels_per_matrix * panel_size
        left = Left(gathered.data, row_stride=gathered.pitch, depth_stride=1)
        sums = Matrix(sample_grads.data + start, sample_grads.pitch)
        multiply(left, panels, panel_size, sums, count, group_outputs, product.segment, OVERWRITE)


@helper
def _gather_unfolded(
    sizes: Geometry, grad: Buffer, image_tap: ImageTap, pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    """Copies them from `grad`, (N, Ho, kh, Wo, kw, C), since the result of `deform_unfold` is the samples."""
    image, offset_group, tap = image_tap
    tap_row, tap_column = divmod(tap, sizes.kernel_width)
    width = sizes.channels // sizes.offset_groups
    for sample in range(count):
        row, column = divmod(pixels[sample], sizes.out_width)
        unfolded_row = (image * sizes.out_height + row) * sizes.kernel_height + tap_row
        unfolded_pixel = (unfolded_row * sizes.out_width + column) * sizes.kernel_width + tap_column
        source = grad + (unfolded_pixel * sizes.channels + offset_group * width)
        copy_row(source, sample_grads.data + sample * sample_grads.pitch, width)
