"""Prepares the layouts that the kernels read, and launches them."""

from typing import Any, NamedTuple

from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, matmul, packing, reduce
from driveops.cpu.bilinear import zero_row
from driveops.ops.deform_conv import cpu_depthwise, cpu_forward, cpu_sample_gradients, cpu_weight_gradient, geometry
from driveops.ops.deform_conv.cpu_filters import make_filters
from driveops.ops.deform_conv.cpu_input_gradient import input_gradients
from driveops.ops.deform_conv.cpu_sampling import make_sampler
from driveops.ops.deform_conv.cpu_tiles import make_epilogue
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import for_convolution, for_unfold


class _Images(NamedTuple):
    """The tensors of the forward pass that have a batch axis."""

    output: Tensor
    input: Tensor
    offset: Tensor
    mask: Tensor | None
    residual: Tensor | None

    def split(self, size: int) -> list["_Images"]:
        batch = len(self.input)
        if batch <= size:
            return [self]
        parts = [slice(first, first + size) for first in range(0, batch, size)]
        return [_Images._make(None if each is None else each[part] for each in self) for part in parts]


def deform_conv2d(output: Tensor, *arguments: Any) -> None:
    _convolve(output, *arguments, residual=None, relu=False)


def deform_conv2d_fused(output: Tensor, *arguments: Any) -> None:
    *convolution, residual, relu = arguments
    _convolve(output, *convolution, residual=residual, relu=relu)


def _convolve(
    output: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *window: Any,
    residual: Tensor | None,
    relu: bool,
) -> None:
    if output.numel() == 0:
        return
    sizes = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    dtype = compute_dtype(input.dtype)
    bias = zero_row(sizes.out_channels, dtype) if bias is None else layout.dense(bias, dtype)
    filters: Any
    if sizes.is_depthwise:
        filters = cpu_depthwise.by_tap(weight, like=bias)
    else:
        filters = make_filters(sizes, weight, packing.factor_dtype(input, weight, depth=weight.shape[1]))
    at_a_time = for_convolution(settings.current_platform(), sizes).images
    for images in _Images(output, input, offset, mask, residual).split(at_a_time):
        _convolve_images(sizes._replace(batch=len(images.input)), images, filters, bias, relu)


def _convolve_images(sizes: Geometry, images: _Images, filters: Any, bias: Tensor, relu: bool) -> None:
    plan = for_convolution(settings.current_platform(), sizes)
    tile = min(plan.tile, sizes.batch * sizes.pixels)
    sampler = make_sampler(images.input, images.offset, images.mask)
    epilogue = make_epilogue(images.output, images.residual, relu)
    if sizes.is_depthwise:
        samples = sums = matmul.scratch_matrix(tile, sizes.channels, bias.dtype)  # Each becomes a buffer of its own.
        cpu_depthwise.convolve(plan, sizes, plan.pixels_per_unit, sampler, filters, bias, epilogue, samples, sums)
        return
    group_outputs = sizes.out_channels // sizes.groups
    # A tile of the residual is transposed into the columns, once they are spent.
    width = max(plan.run, group_outputs) if epilogue.has_residual else plan.run
    columns = matmul.scratch_matrix(tile, width, filters.data.dtype)
    sums = matmul.scratch_matrix(tile, group_outputs, bias.dtype)
    cpu_forward.convolve(plan, sizes, plan.pixels_per_unit, plan.run, sampler, filters, bias, epilogue, columns, sums)


def deform_conv2d_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, weight, _, mask = arguments[:5]
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = unpack(gradients, needed)
    sizes = geometry.of_convolution(*arguments)
    plan = for_convolution(settings.current_platform(), sizes)
    grad_rows = layout.as_rows(grad)
    if grad_bias is not None:
        grad_bias.copy_(reduce.sum_middle_axis(grad_rows, 1, sizes.batch * sizes.pixels, sizes.out_channels))
    need_samples = [each for each in gradients if each is not grad_bias]
    if grad.numel() == 0 or input.numel() == 0 or not need_samples:
        for gradient in need_samples:
            gradient.zero_()
        return
    sampler = make_sampler(input, offset, mask)
    if grad_weight is not None and sizes.is_depthwise:
        cpu_depthwise.weight_gradient(plan.weight_gradient, sizes, sampler, grad_rows, grad_weight)
    elif grad_weight is not None:
        factors = packing.factor_dtype(input, grad)
        cpu_weight_gradient.weight_gradient(plan.weight_gradient, sizes, sampler, grad_rows, grad_weight, factors)
    if any(each is not grad_weight for each in need_samples):
        if sizes.is_depthwise:
            source = cpu_depthwise.sample_gradients(grad_rows, weight)
        else:
            factors = packing.factor_dtype(grad, weight, depth=sizes.out_channels // sizes.groups)
            source = cpu_sample_gradients.of_convolution(plan.input_gradient, sizes, grad_rows, weight, factors)
        input_gradients(plan.input_gradient, sizes, sampler, source, grad_input, grad_offset, grad_mask)


def deform_unfold(output: Tensor, input: Tensor, offset: Tensor, mask: Tensor | None, *window: Any) -> None:
    if output.numel() == 0:
        return
    sizes = geometry.of_unfold(input, offset, mask, *window)
    plan = for_unfold(settings.current_platform(), sizes)
    rows = layout.rows_for(output)
    cpu_forward.unfold(plan, sizes, make_sampler(input, offset, mask), rows)
    layout.write_rows(rows, output)


def deform_unfold_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, mask = arguments[:3]
    grad_input, grad_offset, grad_mask = unpack(gradients, needed)
    if input.numel() == 0:
        for gradient in gradients:
            gradient.zero_()
        return
    sizes = geometry.of_unfold(*arguments)
    plan = for_unfold(settings.current_platform(), sizes).input_gradient
    source = cpu_sample_gradients.of_unfold(layout.as_rows(grad))
    input_gradients(plan, sizes, make_sampler(input, offset, mask), source, grad_input, grad_offset, grad_mask)
