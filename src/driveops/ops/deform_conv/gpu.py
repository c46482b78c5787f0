"""Prepares the layouts that the kernels read, and launches them in the form that was chosen."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.core.plan import ceil_div
from driveops.core.tensors import dense_image, is_channels_last
from driveops.gpu import layout
from driveops.gpu.kernel import dot_precision
from driveops.gpu.row_lists import blank_entries, sort_by_row
from driveops.ops.deform_conv import geometry, gpu_backward, gpu_columns, gpu_forward, gpu_plan, reference
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.gpu_plan import COLUMNS, Choice


class _Sampling:
    """What every kernel samples from: the input channels-last, and the offset and the mask contiguous."""

    def __init__(self, sizes: Geometry, input: Tensor, offset: Tensor, mask: Tensor | None) -> None:
        self.platform = platform_of(input.device)
        self.layer = gpu_plan.layer_of(sizes)
        self.pixels = sizes.batch * sizes.pixels
        self.input_pixels = sizes.batch * sizes.height * sizes.width
        self._tensors = (layout.as_rows(input), offset.contiguous(), None if mask is None else mask.contiguous())
        self._image = (sizes.height, sizes.width, sizes.out_width, sizes.pixels)
        self._window = (
            sizes.stride_y,
            sizes.stride_x,
            sizes.pad_top,
            sizes.pad_left,
            sizes.dilation_y,
            sizes.dilation_x,
        )

    def up_to(self, stop: int) -> tuple[Any, ...]:
        """A kernel's leading arguments, for the output pixels before `stop`."""
        return *self._tensors, *self._image, stop, self._window

    def chunks(self, size: int) -> Iterator[tuple[int, int]]:
        """The start and the stop of each."""
        return ((start, min(start + size, self.pixels)) for start in range(0, self.pixels, size))


class _SampleGradients(NamedTuple):
    """What the samples' gradients are passed on to, in the kernels' layouts. None is not wanted."""

    rows: Tensor | None
    offset: Tensor | None
    mask: Tensor | None

    @property
    def any_wanted(self) -> bool:
        return any(each is not None for each in self)

    @property
    def sorts(self) -> bool:
        """Whether the input's terms are sorted by pixel and summed in order, and not added with atomics."""
        return self.rows is not None and torch.are_deterministic_algorithms_enabled()


def deform_conv2d(output: Tensor, *arguments: Any, choice: Choice = COLUMNS) -> None:
    deform_conv2d_fused(output, *arguments, None, False, choice=choice)


def deform_conv2d_fused(output: Tensor, *rest: Any, choice: Choice = COLUMNS) -> None:
    *arguments, residual, relu = rest
    input, offset, weight, bias, mask = arguments[:5]
    if input.numel() == 0 or output.numel() == 0:
        output[:] = 0 if bias is None else bias[:, None, None]
        if residual is not None or relu:
            output.copy_(reference.epilogue(output, residual, relu))
        return
    sampling = _Sampling(geometry.of_convolution(*arguments), input, offset, mask)
    filters = _as_filters(weight, choice)
    bias = None if bias is None else bias.contiguous()
    channels_last = is_channels_last(input)
    residual = None if residual is None else dense_image(residual, channels_last)
    constants = {"LAYER": sampling.layer, "CHANNELS_LAST": channels_last, "RELU": relu}
    operands = (*sampling.up_to(sampling.pixels), filters, bias, residual, output)
    if choice.form == "depthwise":
        gpu_forward.convolve_depthwise(gpu_plan.for_pixels(sampling.layer, sampling.pixels), *operands, **constants)
    elif choice.form == "fused":
        plan = gpu_plan.for_outputs(sampling.platform, sampling.layer, sampling.pixels, input.itemsize, choice.pixels)
        gpu_forward.convolve(plan, *operands, **constants, PRECISION=dot_precision(input))
    elif residual is None and not relu:
        with layout.filling_rows(output) as rows:
            _convolve_columns(sampling, filters, bias, rows)
    else:  # The epilogue takes the place of the transposition.
        rows = layout.as_rows(output) if channels_last else output.new_empty((sampling.pixels, len(weight)))
        _convolve_columns(sampling, filters, bias, rows)
        plan = gpu_plan.for_finishing(sampling.layer, sampling.pixels)
        image_pixels = sampling.pixels // len(output)
        gpu_forward.finish_product(plan, rows, image_pixels, sampling.pixels, residual, output, **constants)


def deform_conv2d_backward(gradients: list[Tensor], grad: Tensor, *rest: Any, choice: Choice = COLUMNS) -> None:
    *arguments, needed = rest
    input, offset, weight, _, mask = arguments[:5]
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = unpack(gradients, needed)
    if grad_bias is not None:
        torch.sum(grad, dim=(0, 2, 3), out=grad_bias)  # torch sums half types in f32.
    need_samples = [each for each in gradients if each is not grad_bias]
    if grad.numel() == 0 or input.numel() == 0 or not need_samples:
        for gradient in need_samples:
            gradient.zero_()
        return
    sampling = _Sampling(geometry.of_convolution(*arguments), input, offset, mask)
    grad = layout.as_rows(grad)
    with _filling(grad_input, grad_offset, grad_mask) as into:
        filters = _as_filters(weight, choice) if into.any_wanted or choice.form == "depthwise" else None
        if choice.form == "depthwise":
            _differentiate_depthwise(sampling, grad, filters, into, grad_weight)
        elif choice.form == "columns" or into.sorts:  # Summing in order needs the samples' gradients in memory.
            _differentiate_columns(sampling, grad, filters, into, grad_weight)
        else:
            _differentiate_fused(sampling, grad, filters, into, grad_weight)


def deform_unfold(output: Tensor, *arguments: Any) -> None:
    input, offset, mask = arguments[:3]
    if output.numel() == 0:
        return
    sampling = _Sampling(geometry.of_unfold(*arguments), input, offset, mask)
    _sample(sampling, 0, sampling.pixels, output, unfolded=True, channels_last=is_channels_last(input))


def deform_unfold_backward(gradients: list[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, needed = rest
    input, offset, mask = arguments[:3]
    if input.numel() == 0 or not gradients:
        for gradient in gradients:
            gradient.zero_()
        return
    sampling = _Sampling(geometry.of_unfold(*arguments), input, offset, mask)
    with _filling(*unpack(gradients, needed)) as into:
        _pass_on(sampling, 0, sampling.pixels, layout.as_rows(grad), into, unfolded=True)


def _convolve_columns(sampling: _Sampling, filters: Tensor, bias: Tensor | None, output: Tensor) -> None:
    layer = sampling.layer
    size = gpu_plan.chunk_pixels(layer, sampling.pixels, output.itemsize)
    columns = output.new_empty((size, layer.taps * layer.channels))
    for start, stop in sampling.chunks(size):
        _sample(sampling, start, stop, columns)
        gpu_columns.multiply(columns[: stop - start], filters, bias, output[start:stop], layer.groups)


def _differentiate_columns(
    sampling: _Sampling, grad: Tensor, filters: Tensor | None, into: _SampleGradients, grad_weight: Tensor | None
) -> None:
    """`filters` is None if only the weight's gradient is wanted."""
    layer = sampling.layer
    size = gpu_plan.chunk_pixels(layer, sampling.pixels, torch.float32.itemsize, into.sorts)
    shape = (size, layer.taps * layer.channels)
    grad_columns = grad.new_empty(shape if into.any_wanted else 0, dtype=torch.float32)
    columns = None if grad_weight is None else grad.new_empty(shape)
    total = None
    for start, stop in sampling.chunks(size):
        if filters is not None:
            gpu_columns.column_gradient(grad[start:stop], filters, grad_columns[: stop - start], layer.groups)
            _pass_on(sampling, start, stop, grad_columns, into, for_weight=columns)
        elif columns is not None:
            _sample(sampling, start, stop, columns)
        if columns is not None:
            part = gpu_columns.filter_gradient(grad[start:stop], columns[: stop - start], layer.groups)
            total = part if total is None else total.add_(part)
    if grad_weight is not None and total is not None:
        _write_filters(total, grad_weight)


def _differentiate_depthwise(
    sampling: _Sampling, grad: Tensor, filters: Tensor | None, into: _SampleGradients, grad_weight: Tensor | None
) -> None:
    layer = sampling.layer
    size = gpu_plan.chunk_pixels(layer, sampling.pixels, grad.itemsize, sorts=True) if into.sorts else sampling.pixels
    total = None
    for start, stop in sampling.chunks(size):
        plan = gpu_plan.for_column_gradients(sampling.platform, layer, stop - start)
        shape = (ceil_div(stop - start, plan.blocks["PIXELS"]), layer.taps, layer.channels)
        partial = None if grad_weight is None else grad.new_empty(shape, dtype=torch.float32)
        _pass_on(sampling, start, stop, grad, into, filters=filters, for_weight=partial)
        if partial is not None:
            total = partial.sum(dim=0) if total is None else total.add_(partial.sum(dim=0))
    if grad_weight is not None and total is not None:
        _write_filters(total.T, grad_weight)


def _differentiate_fused(
    sampling: _Sampling, grad: Tensor, filters: Tensor | None, into: _SampleGradients, grad_weight: Tensor | None
) -> None:
    layer = sampling.layer
    work = (sampling.platform, layer, sampling.pixels, grad.itemsize)
    leading = (*sampling.up_to(sampling.pixels), grad)
    constants = {"LAYER": layer, "PRECISION": dot_precision(grad)}
    if into.any_wanted:
        gpu_backward.differentiate_product(gpu_plan.for_samples(*work), *leading, filters, *into, **constants)
    if grad_weight is not None:
        plan, parts = gpu_plan.for_weights(*work)
        partial = grad.new_empty((parts, grad_weight.numel()), dtype=torch.float32)
        gpu_backward.sum_weight_parts(plan, *leading, partial, parts, **constants)
        _write_filters(partial.sum(dim=0), grad_weight)


def _sample(
    sampling: _Sampling, start: int, stop: int, columns: Tensor, unfolded: bool = False, channels_last: bool = True
) -> None:
    plan = gpu_plan.for_columns(sampling.layer, stop - start)
    constants = {"LAYER": sampling.layer, "UNFOLDED": unfolded, "CHANNELS_LAST": channels_last}
    gpu_forward.sample_columns(plan, *sampling.up_to(stop), start, columns, **constants)


def _pass_on(
    sampling: _Sampling,
    start: int,
    stop: int,
    incoming: Tensor,
    into: _SampleGradients,
    filters: Tensor | None = None,
    for_weight: Tensor | None = None,
    unfolded: bool = False,
) -> None:
    """Passes on the gradients of a chunk's samples. `differentiate_columns` describes the arguments."""
    layer = sampling.layer
    plan = gpu_plan.for_column_gradients(sampling.platform, layer, stop - start)
    leading = (*sampling.up_to(stop), start, incoming, filters, for_weight)
    if not into.sorts:
        keys = factors = None
        gpu_backward.differentiate_columns(plan, *leading, *into, keys, factors, LAYER=layer, UNFOLDED=unfolded)
        return
    key_count = sampling.input_pixels * layer.offset_groups
    entries = blank_entries(4 * (stop - start) * layer.taps * layer.offset_groups, key_count, incoming.device)
    outputs = (*into._replace(rows=None), *entries)
    gpu_backward.differentiate_columns(plan, *leading, *outputs, LAYER=layer, UNFOLDED=unfolded)
    lists = (*sort_by_row(entries.keys, key_count), entries.factors)
    plan = gpu_plan.for_pixels(layer, sampling.input_pixels)
    gpu_backward.collect_input(plan, *lists, incoming, filters, into.rows, sampling.input_pixels, start, LAYER=layer)


@contextlib.contextmanager
def _filling(
    grad_input: Tensor | None, grad_offset: Tensor | None, grad_mask: Tensor | None
) -> Iterator[_SampleGradients]:
    with (
        layout.filling_rows(grad_input, torch.float32) as sums,
        layout.filling(grad_offset) as by_offset,
        layout.filling(grad_mask) as by_mask,
    ):
        yield _SampleGradients(layout.zeroed(sums), by_offset, by_mask)


def _as_filters(weight: Tensor, choice: Choice) -> Tensor:
    """(Cout, K·C/groups), or (K, C) for the depthwise kernels."""
    filters = weight.permute(0, 2, 3, 1).flatten(1)
    return (filters.T if choice.form == "depthwise" else filters).contiguous()


def _write_filters(filters: Tensor, weight: Tensor) -> None:
    target = weight.permute(0, 2, 3, 1)
    target.copy_(filters.view(target.shape))
