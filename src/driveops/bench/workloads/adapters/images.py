"""Deformable convolution, attention and aggregation, and the focal loss."""

import functools
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.bench.workload import Workload
from driveops.bench.workloads import aggregation, attention, deform_conv, losses
from driveops.bench.workloads.adapters.row import empty, row, zeros
from driveops.compat import deformable_detr, sparse4d
from driveops.compat.dcnv3 import extension as dcnv3
from driveops.compat.dcnv4 import extension as dcnv4
from driveops.compat.mmcv import ext_deform_conv, ext_images
from driveops.compat.mx_driving import camera

_WINDOW: dict[str, Any] = dict.fromkeys(("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w"), 1)
_MODULATED: dict[str, Any] = _WINDOW | {"deformable_group": 1, "with_bias": True}
_GROUPS = 16  # Of InternImage-T's third stage, each of 16 channels.
_DCN_NUMBERS = (3, 3, 1, 1, 1, 1, 1, 1, _GROUPS, 16, 1.0)
_STEP = 64  # `im2col_step`, which changes nothing.


def _arguments(workloads: list[Workload], case: str) -> tuple[Any, ...]:
    """Those of a native row."""
    return next(each for each in workloads if each.case == case).make_arguments()


def _convolution() -> tuple[Tensor, ...]:
    input, offset, weight, bias, *_, mask = _arguments(deform_conv.WORKLOADS, "1×64×128×128")
    return input, weight, bias, offset, mask


def _grouped() -> tuple[Tensor, ...]:
    return _arguments(attention.WORKLOADS, "InternImage-T stage 3, 1×800×1344")[:3]


def _packed() -> tuple[Tensor, ...]:
    input, offset, mask = _grouped()
    return input, torch.cat((offset.flatten(4), mask), dim=4).flatten(3), input, offset, mask


def _mmcv_convolve(input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
    output = empty(input, input.shape)
    ext_deform_conv.modulated_deform_conv_forward(input, weight, bias, bias, offset, mask, output, bias, **_MODULATED)
    return output


def _mmcv_convolve_backward(grad: Tensor, *tensors: Tensor) -> list[Tensor]:
    input, weight, bias, offset, mask = tensors
    found: Any = [zeros(each) for each in tensors]
    arguments = (input, weight, bias, bias, offset, mask, bias, *found, grad)
    ext_deform_conv.modulated_deform_conv_backward(*arguments, **_MODULATED)
    return found


def _native_convolve(input: Tensor, weight: Tensor, bias: Tensor | None, offset: Tensor, mask: Tensor) -> Tensor:
    return driveops.deform_conv2d(input, offset, weight, bias, 1, 1, 1, mask)


def _added_gradients(entry_point: Any, grad: Tensor, *tensors: Tensor) -> list[Tensor | None]:
    """For attention and aggregation, whose two tables have no gradient."""
    features, locations, weights = (zeros(tensors[at]) for at in (0, 3, 4))
    entry_point(*tensors, grad, features, locations, weights)
    return [features, None, None, locations, weights]


def _detr_backward(grad: Tensor, *tensors: Tensor) -> list[Tensor | None]:
    value, locations, weights = deformable_detr.ENTRY_POINTS["ms_deform_attn_backward"](*tensors, grad, _STEP)  # type: ignore[operator]
    return [value, None, None, locations, weights]


def _sampling_row(name: str, family: Any, case: str, forward: Any, native: Any, **options: Any) -> Workload:
    def adapter(features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Any:
        return forward(features, shapes, starts, locations, weights)

    make = functools.partial(_arguments, family.WORKLOADS, case)
    return row(name, case, make, adapter, native, coordinates=(3, 4), **options)


def _attention_row(name: str, forward: Any, **options: Any) -> Workload:
    with_step = functools.partial(forward, im2col_step=_STEP)
    return _sampling_row(name, attention, "300 queries", with_step, driveops.deformable_attention, **options)


def _aggregation_row(name: str, forward: Any, **options: Any) -> Workload:
    return _sampling_row(name, aggregation, "Sparse4D v3", forward, driveops.deformable_aggregation, **options)


def _native_grouped(input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
    return driveops.grouped_sample(input, offset, mask, 3, 1, 1)


def _dcnv3_backward(grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor) -> list[Tensor]:
    found = dcnv3.dcnv3_backward(input, offset.flatten(3), mask.flatten(3), *_DCN_NUMBERS, grad, _STEP)
    return [found[0], found[1].view_as(offset), found[2].view_as(mask)]


def _focal(logits: Tensor, labels: Tensor) -> Tensor:
    output = empty(logits, logits.shape)
    ext_images.sigmoid_focal_loss_forward(logits, labels, logits.new_empty(0), output, 2.0, 0.25)
    return output


def _focal_backward(grad: Tensor, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """mmcv's wrapper multiplies by the incoming gradient."""
    found = empty(logits, logits.shape)
    ext_images.sigmoid_focal_loss_backward(logits, labels, logits.new_empty(0), found, 2.0, 0.25)
    return [found.mul_(grad)]


_STAGE = "InternImage-T stage 3"

WORKLOADS = [
    row(
        "mmcv.modulated_deform_conv",
        "1×64×128×128",
        _convolution,
        _mmcv_convolve,
        _native_convolve,
        backward=_mmcv_convolve_backward,
    ),
    row(
        "mx_driving.modulated_deform_conv2d",
        "1×64×128×128",
        _convolution,
        lambda input, weight, _, offset, mask: camera.modulated_deform_conv2d(input, offset, mask, weight, None, 1, 1),
        lambda input, weight, _, offset, mask: _native_convolve(input, weight, None, offset, mask),
    ),
    _attention_row(
        "mmcv.ms_deform_attn",
        ext_images.ms_deform_attn_forward,
        backward=functools.partial(
            _added_gradients, functools.partial(ext_images.ms_deform_attn_backward, im2col_step=_STEP)
        ),
    ),
    _attention_row(
        "deformable_detr.ms_deform_attn",
        deformable_detr.ENTRY_POINTS["ms_deform_attn_forward"],
        backward=_detr_backward,
    ),
    _attention_row("mx_driving.multi_scale_deformable_attn", camera.multi_scale_deformable_attn),
    _aggregation_row(
        "sparse4d.deformable_aggregation",
        sparse4d.ENTRY_POINTS["deformable_aggregation_forward"],
        backward=functools.partial(_added_gradients, sparse4d.ENTRY_POINTS["deformable_aggregation_backward"]),
    ),
    _aggregation_row("mx_driving.deformable_aggregation", camera.deformable_aggregation),
    row(
        "dcnv3.dcnv3",
        _STAGE,
        _grouped,
        lambda input, offset, mask: dcnv3.dcnv3_forward(
            input, offset.flatten(3), mask.flatten(3), *_DCN_NUMBERS, _STEP
        ),
        _native_grouped,
        backward=_dcnv3_backward,
    ),
    row(
        "dcnv4.dcnv4",
        _STAGE,
        _packed,
        lambda input, packed: dcnv4.dcnv4_forward(input, packed, *_DCN_NUMBERS, _STEP, 0, 8, 256, False),
        _native_grouped,
        backward=lambda grad, input, packed: dcnv4.dcnv4_backward(
            input, packed, *_DCN_NUMBERS, _STEP, grad, 0, 8, 256, False
        ),
    ),
    row(
        "mmcv.sigmoid_focal_loss",
        "PointPillars, 321,408 × 3",
        lambda: _arguments(losses.WORKLOADS, "PointPillars, 321,408 × 3"),
        _focal,
        lambda logits, labels: driveops.sigmoid_focal_loss(logits, labels, reduction="none"),
        backward=_focal_backward,
    ),
]
