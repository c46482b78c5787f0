"""Prepares the layouts that the kernels read, and launches them."""

from typing import Any

import torch
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import layout
from driveops.gpu.kernel import dot_precision
from driveops.gpu.row_lists import blank_entries, sort_by_row
from driveops.ops.deform_conv import geometry, gpu_backward, gpu_forward, gpu_plan
from driveops.ops.deform_conv.geometry import Geometry

Sampler = tuple[Tensor, Tensor, Tensor | None]


def deform_conv2d(output: Tensor, *arguments: Any) -> None:
    input, offset, weight, bias, mask = arguments[:5]
    g = geometry.of_convolution(*arguments)
    plan = gpu_plan.for_outputs(platform_of(input.device), g, input.itemsize)
    bias = None if bias is None else bias.contiguous()
    if input.numel() == 0:
        output[:] = 0 if bias is None else bias[:, None, None]
        return
    strides = (output.stride(0), output.stride(1), output.stride(3))
    sampler = _sampler(input, offset, mask)
    gpu_forward.convolve(plan, g, *sampler, layout.as_rows(weight), bias, output, strides, **_constants(g, input))


def deform_conv2d_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, weight, _, mask = arguments[:5]
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = unpack(gradients, needed)
    if grad_bias is not None:
        grad_bias.copy_(grad.sum(dim=(0, 2, 3), dtype=torch.float32))
    sampled = [each for each in gradients if each is not grad_bias]
    if grad.numel() == 0 or input.numel() == 0 or not sampled:
        for gradient in sampled:
            gradient.zero_()
        return
    g, sampler, grad = geometry.of_convolution(*arguments), _sampler(input, offset, mask), layout.as_rows(grad)
    if grad_weight is not None:
        plan, chunks = gpu_plan.for_weights(platform_of(grad.device), g, grad.itemsize)
        out_channels, group_channels, *window = weight.shape
        partial = grad.new_empty((chunks, out_channels, *window, group_channels), dtype=torch.float32)
        gpu_backward.sum_weight_chunks(plan, g, *sampler, grad, partial, chunks, **_constants(g, grad))
        layout.write_rows(partial, grad_weight)
    if any(each is not grad_weight for each in sampled):
        _input_gradients(g, sampler, layout.as_rows(weight), grad, grad_input, grad_offset, grad_mask)


def deform_unfold(output: Tensor, *arguments: Any) -> None:
    if output.numel() == 0:
        return
    g, plan = geometry.of_unfold(*arguments), gpu_plan.deform_unfold(platform_of(output.device), *arguments)
    gpu_forward.unfold(plan, g, *_sampler(*arguments[:3]), output, output.stride(), SEGMENT=g.segment)


def deform_unfold_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    if arguments[0].numel() == 0:
        for gradient in gradients:
            gradient.zero_()
        return
    g = geometry.of_unfold(*arguments)
    _input_gradients(g, _sampler(*arguments[:3]), None, layout.as_rows(grad), *unpack(gradients, needed))


def _input_gradients(
    g: Geometry,
    sampler: Sampler,
    filters: Tensor | None,
    grad: Tensor,
    grad_input: Tensor | None,
    grad_offset: Tensor | None,
    grad_mask: Tensor | None,
) -> None:
    platform, constants = platform_of(grad.device), _constants(g, grad)
    planes = g.batch * g.offset_groups * g.taps
    lists = planes * g.height * g.width
    in_order = grad_input is not None and torch.are_deterministic_algorithms_enabled()
    keys, factors = blank_entries(4 * planes * g.pixels, lists, grad.device) if in_order else (None, None)
    with (
        layout.filling_rows(None if in_order else grad_input, torch.float32) as sums,
        layout.filling(grad_offset) as by_offset,
        layout.filling(grad_mask) as by_mask,
    ):
        plan = gpu_plan.for_samples(platform, g, grad.itemsize)
        results = (by_offset, by_mask, layout.zeroed(sums), keys, factors)
        gpu_backward.differentiate_samples(plan, g, *sampler, filters, grad, *results, **constants)
    if keys is not None:
        with layout.filling_rows(grad_input) as rows:
            plan = gpu_plan.for_input_pixels(platform, g, grad.itemsize)
            gpu_backward.collect_input(plan, g, *sort_by_row(keys, lists), factors, filters, grad, rows, **constants)


def _sampler(input: Tensor, offset: Tensor, mask: Tensor | None) -> Sampler:
    return layout.as_rows(input), offset.contiguous(), None if mask is None else mask.contiguous()


def _constants(g: Geometry, like: Tensor) -> dict[str, Any]:
    """Channel counts are compiled in, so that Triton can see which loads are aligned."""
    return {"SEGMENT": g.segment, "GROUP_OUTPUTS": g.out_channels // g.groups, "PRECISION": dot_precision(like)}
