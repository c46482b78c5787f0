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


def deform_conv2d(output: Tensor, *arguments: Any) -> None:
    input, offset, weight, bias, mask = arguments[:5]
    sizes = geometry.of_convolution(*arguments)
    plan = gpu_plan.for_outputs(platform_of(input.device), sizes, input.itemsize)
    bias = None if bias is None else bias.contiguous()
    if input.numel() == 0:
        output[:] = 0 if bias is None else bias[:, None, None]
        return
    rows, offset, mask = _sampling_layout(input, offset, mask)
    filters = layout.as_rows(weight)
    strides = (output.stride(0), output.stride(1), output.stride(3))
    gpu_forward.convolve(plan, sizes, rows, offset, mask, filters, bias, output, strides, **_constants(sizes, input))


def deform_conv2d_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, weight, _, mask = arguments[:5]
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = unpack(gradients, needed)
    if grad_bias is not None:
        grad_bias.copy_(grad.sum(dim=(0, 2, 3), dtype=torch.float32))
    need_samples = [each for each in gradients if each is not grad_bias]
    if grad.numel() == 0 or input.numel() == 0 or not need_samples:
        for gradient in need_samples:
            gradient.zero_()
        return
    sizes = geometry.of_convolution(*arguments)
    rows, offset, mask = _sampling_layout(input, offset, mask)
    grad = layout.as_rows(grad)
    if grad_weight is not None:
        plan, chunks = gpu_plan.for_weights(platform_of(grad.device), sizes, grad.itemsize)
        out_channels, group_channels, *kernel_size = weight.shape
        partial = grad.new_empty((chunks, out_channels, *kernel_size, group_channels), dtype=torch.float32)
        constants = _constants(sizes, grad)
        gpu_backward.sum_weight_chunks(plan, sizes, rows, offset, mask, grad, partial, chunks, **constants)
        layout.write_rows(partial, grad_weight)
    if any(each is not grad_weight for each in need_samples):
        filters = layout.as_rows(weight)
        _input_gradients(sizes, rows, offset, mask, grad, grad_input, grad_offset, grad_mask, filters)


def deform_unfold(output: Tensor, *arguments: Any) -> None:
    if output.numel() == 0:
        return
    sizes = geometry.of_unfold(*arguments)
    plan = gpu_plan.deform_unfold(platform_of(output.device), *arguments)
    rows, offset, mask = _sampling_layout(*arguments[:3])
    gpu_forward.unfold(plan, sizes, rows, offset, mask, output, output.stride(), SEGMENT=sizes.segment)


def deform_unfold_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, mask = arguments[:3]
    grad_input, grad_offset, grad_mask = unpack(gradients, needed)
    if input.numel() == 0:
        for gradient in gradients:
            gradient.zero_()
        return
    sizes = geometry.of_unfold(*arguments)
    rows, offset, mask = _sampling_layout(input, offset, mask)
    _input_gradients(sizes, rows, offset, mask, layout.as_rows(grad), grad_input, grad_offset, grad_mask, filters=None)


def _input_gradients(
    sizes: Geometry,
    rows: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    grad: Tensor,
    grad_input: Tensor | None,
    grad_offset: Tensor | None,
    grad_mask: Tensor | None,
    filters: Tensor | None,
) -> None:
    """Fills those of the three gradients that are not None.

    The input's is summed with atomics, unless torch is asked to be deterministic. Then each corner of each sample is
    recorded as an entry, the entries are sorted by (tap plane, input pixel), and a second kernel sums them in order.
    """
    platform = platform_of(grad.device)
    constants = _constants(sizes, grad)
    planes = sizes.batch * sizes.offset_groups * sizes.taps
    key_count = planes * sizes.height * sizes.width
    corner_count = 4 * planes * sizes.pixels
    deterministic = grad_input is not None and torch.are_deterministic_algorithms_enabled()
    keys, factors = blank_entries(corner_count, key_count, grad.device) if deterministic else (None, None)
    with (
        layout.filling_rows(None if deterministic else grad_input, torch.float32) as sums,
        layout.filling(grad_offset) as by_offset,
        layout.filling(grad_mask) as by_mask,
    ):
        plan = gpu_plan.for_samples(platform, sizes, grad.itemsize)
        by_input = layout.zeroed(sums)
        gpu_backward.differentiate_samples(
            plan, sizes, rows, offset, mask, filters, grad, by_offset, by_mask, by_input, keys, factors, **constants
        )
    if keys is not None:
        with layout.filling_rows(grad_input) as grad_rows:
            plan = gpu_plan.for_input_pixels(platform, sizes, grad.itemsize)
            order, starts = sort_by_row(keys, key_count)
            gpu_backward.collect_input(plan, sizes, order, starts, factors, filters, grad, grad_rows, **constants)


def _sampling_layout(input: Tensor, offset: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input channels-last, and the others contiguous."""
    return layout.as_rows(input), offset.contiguous(), None if mask is None else mask.contiguous()


def _constants(sizes: Geometry, like: Tensor) -> dict[str, Any]:
    """Channel counts are compiled in, so that Triton can see which loads are aligned."""
    group_outputs = sizes.out_channels // sizes.groups
    return {"SEGMENT": sizes.segment, "GROUP_OUTPUTS": group_outputs, "PRECISION": dot_precision(like)}
