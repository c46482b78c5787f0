from typing import Any

import torch
from torch import Tensor

from driveops.bench.onnx_peers import onnxruntime_convolution, openvino_convolution
from driveops.bench.workload import Function, Pass, Peer, Workload
from driveops.ops.deform_conv.op import deform_conv2d


def _torchvision(*_: Any) -> Function:
    import torchvision.ops

    def convolve(input: Tensor, offset: Tensor, *rest: Any) -> Tensor:
        *others, mask = rest
        return torchvision.ops.deform_conv2d(input, offset.to(input.dtype), *others, mask.to(input.dtype))

    return convolve


def _mmcv(input: Tensor, offset: Tensor, weight: Tensor, *_: Any) -> Function:
    from mmcv.ops import modulated_deform_conv2d

    groups = input.shape[1] // weight.shape[1]
    offset_groups = offset.shape[1] // (2 * weight[0, 0].numel())

    def convolve(input: Tensor, offset: Tensor, *rest: Any) -> Tensor:
        *others, mask = rest
        return modulated_deform_conv2d(input, offset, mask, *others, groups, offset_groups)

    return convolve


def _plain_convolution(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Function:
    """On channels-last copies that are made beforehand, which is torch's quickest convolution."""
    groups = input.shape[1] // weight.shape[1]
    images, filters = (each.contiguous(memory_format=torch.channels_last) for each in (input, weight))

    def convolve(input: Tensor, _: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
        stride, padding, dilation, _mask = rest
        input = _StandIn.apply(input, images)
        weight = _StandIn.apply(weight, filters)
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    return convolve


class _StandIn(torch.autograd.Function):
    """Gives the copy in the place of the original, and the copy's gradient to the original."""

    @staticmethod
    def forward(ctx: Any, original: Tensor, copy: Tensor) -> Tensor:
        return copy.view_as(copy)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0], None


_TORCHVISION = Peer("torchvision", _torchvision)
_PLAIN = Peer("plain conv2d", _plain_convolution, checked=False, yardstick=True)
_INFERENCE_PEERS = (
    Peer("mmcv", _mmcv, trains=False, cpu_f32_only=True),
    Peer("onnxruntime", onnxruntime_convolution, trains=False, cpu_f32_only=True, uses_torch=False),
    Peer("OpenVINO", openvino_convolution, trains=False, cpu_f32_only=True, uses_torch=False),
)


def _flops(input: Tensor, offset: Tensor, weight: Tensor, *_: Any) -> int:
    return 2 * weight.numel() * offset[:, 0].numel()


def _workload(
    shape: tuple[int, int, int, int],
    note: str = "",
    *,
    out_channels: int | None = None,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    offset_groups: int = 1,
    passes: tuple[Pass, ...] = ("forward", "train"),
    headline: bool = False,
) -> Workload:
    """DCNv2, 3×3, with offsets of about two pixels."""
    batch, channels, height, width = shape

    def make() -> tuple[Any, ...]:
        out_size = ((height - 1) // stride + 1, (width - 1) // stride + 1)
        offset = 2 * torch.randn(batch, 2 * 9 * offset_groups, *out_size)
        mask = torch.randn(batch, 9 * offset_groups, *out_size).sigmoid()
        weight = torch.randn(out_channels or channels, channels // groups, 3, 3) / (9 * channels // groups) ** 0.5
        return torch.randn(shape), offset, weight, torch.randn(len(weight)), stride, dilation, dilation, mask

    case = "×".join(map(str, shape)) + (f", {note}" if note else "")
    peers = (_TORCHVISION, *_INFERENCE_PEERS, _PLAIN)
    return Workload(deform_conv2d, case, make, peers, passes, headline, coordinates=(1, 7), flops=_flops)


_STAGE_3 = (1, 256, 58, 100)

WORKLOADS = [
    _workload(_STAGE_3, headline=True),
    _workload((1, 512, 29, 50), headline=True),
    _workload((1, 64, 128, 128), headline=True),
    _workload((6, 256, 58, 100)),
    _workload(_STAGE_3, "stride 2", stride=2),
    _workload(_STAGE_3, "dilation 2", dilation=2),
    _workload(_STAGE_3, "8 groups", groups=8),
    _workload(_STAGE_3, "depthwise", groups=256),
    _workload(_STAGE_3, "4 offset groups", offset_groups=4),
    _workload((1, 3, 128, 352), "to 64", out_channels=64),
    _workload((1, 100, 58, 100)),
    _workload((1, 4, 4, 4), passes=("forward",)),
]
