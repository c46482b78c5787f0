"""Prepares the layouts that the kernels read, and launches them."""

from typing import Any

from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, matmul, reduce
from driveops.cpu.bilinear import zero_row
from driveops.ops.deform_conv import cpu_depthwise, cpu_forward, geometry
from driveops.ops.deform_conv.cpu_input_gradient import from_unfolded, input_gradients, through_weights
from driveops.ops.deform_conv.cpu_sampling import make_sampler
from driveops.ops.deform_conv.cpu_weight_gradient import weight_gradient
from driveops.ops.deform_conv.plan import plan_convolution, plan_unfold


def deform_conv2d(
    output: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *window: Any,
) -> None:
    if output.numel() == 0:
        return
    g = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    plan, dtype = plan_convolution(g, settings.current_platform()), compute_dtype(input.dtype)
    outputs, tile = g.out_channels // g.groups, min(plan.tile, g.batch * g.pixels)
    sampler = make_sampler(input, offset, mask)
    bias = zero_row(g.out_channels, dtype) if bias is None else layout.dense(bias, dtype)
    into = (output, layout.is_rows(output))
    if g.is_depthwise:
        filters, tiles = cpu_depthwise.by_tap(weight, bias), matmul.scratch_matrix(tile, g.channels, dtype)
        cpu_depthwise.convolve(plan, g, plan.pixels_per_unit, sampler, filters, bias, *into, tiles, tiles)
        return
    panels = matmul.pack_panels(weight.reshape(g.groups, outputs, weight.shape[1], g.taps).permute(0, 3, 2, 1))
    columns, sums = matmul.scratch_matrix(tile, plan.run, dtype), matmul.scratch_matrix(tile, outputs, dtype)
    cpu_forward.convolve(plan, g, plan.pixels_per_unit, plan.run, sampler, panels, bias, *into, columns, sums)


def deform_conv2d_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, weight, _, mask = arguments[:5]
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = unpack(gradients, needed)
    g = geometry.of_convolution(*arguments)
    plan, grad_rows = plan_convolution(g, settings.current_platform()), layout.as_rows(grad)
    if grad_bias is not None:
        grad_bias.copy_(reduce.sum_middle_axis(grad_rows, 1, g.batch * g.pixels, g.out_channels))
    sampled = [each for each in gradients if each is not grad_bias]
    if grad.numel() == 0 or input.numel() == 0 or not sampled:
        for gradient in sampled:
            gradient.zero_()
        return
    sampler = make_sampler(input, offset, mask)
    if grad_weight is not None:
        sum_over_pixels = cpu_depthwise.weight_gradient if g.is_depthwise else weight_gradient
        sum_over_pixels(plan.weight_gradient, g, sampler, grad_rows, grad_weight)
    if any(each is not grad_weight for each in sampled):
        if g.is_depthwise:
            source = cpu_depthwise.through_weights(grad_rows, weight)
        else:
            source = through_weights(plan.input_gradient, g, grad_rows, weight)
        input_gradients(plan.input_gradient, g, sampler, source, grad_input, grad_offset, grad_mask)


def deform_unfold(output: Tensor, input: Tensor, offset: Tensor, mask: Tensor | None, *window: Any) -> None:
    if output.numel() == 0:
        return
    g, rows = geometry.of_unfold(input, offset, mask, *window), layout.rows_for(output)
    cpu_forward.unfold(plan_unfold(g, settings.current_platform()), g, make_sampler(input, offset, mask), rows)
    layout.write_rows(rows, output)


def deform_unfold_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    if arguments[0].numel() == 0:
        for gradient in gradients:
            gradient.zero_()
        return
    g = geometry.of_unfold(*arguments)
    plan = plan_unfold(g, settings.current_platform()).input_gradient
    source = from_unfolded(layout.as_rows(grad))
    input_gradients(plan, g, make_sampler(*arguments[:3]), source, *unpack(gradients, needed))
