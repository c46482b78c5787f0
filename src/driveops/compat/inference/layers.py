"""The layers that can take in the norm, the sum and the ReLU after them. Each class is mixed into such a layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from driveops.compat.subclasses import forward_owner, full_name
from driveops.core.tensors import product_dtype
from driveops.nn.folding import fold_batch_norm_
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.deform_conv.fused import deform_conv2d_fused, packed_weight
from driveops.ops.dense_conv import op as dense_conv

NORM_TO_FOLD = "norm_to_fold"  # In a state dict that is being loaded, beside the layer's weight.


class Fused(nn.Module):
    """Its own forward pass, and then the epilogue in plain PyTorch.

    Attributes:
        ends_in_relu: Whether every call ends in a ReLU.
        channels_last: Whether an image may leave it so. Otherwise it is contiguous.
    """

    weight: Tensor
    ends_in_relu = False
    channels_last = False

    def forward(self, *arguments: Any, epilogue: Epilogue | None = None, **named: Any) -> Any:
        if self.training:
            raise RuntimeError(
                "a model from optimize_for_inference cannot be trained; call eval(), or train the original"
            )
        return self.run(Epilogue(None, self.ends_in_relu) if epilogue is None else epilogue, *arguments, **named)

    def run(self, epilogue: Epilogue, *arguments: Any, **named: Any) -> Any:
        return epilogue.apply(super().forward(*arguments, **named))

    def per_weight(self, scale: Tensor) -> Tensor:
        """From (Cout,) factors, what to multiply the weight by."""
        return scale.view(-1, *[1] * (self.weight.dim() - 1))

    def packed(self) -> Tensor:
        """The weight, with the strides that its kernel reads best."""
        return self.weight

    def fold_(self, norm: Any) -> None:
        fold_batch_norm_(self, norm, self.per_weight)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any, **named: Any) -> None:
        """The norm comes last, since the layer may have to convert the weight's layout."""
        norm = state_dict.pop(prefix + NORM_TO_FOLD, None)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)
        if norm is not None:
            self.fold_(norm)


class Convolution(Fused):
    """Of torch's, in any dimension, and transposed or not."""

    groups: int
    transposed: bool

    def per_weight(self, scale: Tensor) -> Tensor:
        if not self.transposed:
            return super().per_weight(scale)
        by_input = scale.view(self.groups, -1).repeat_interleave(len(self.weight) // self.groups, dim=0)
        return by_input.view(*by_input.shape, *[1] * (self.weight.dim() - 2))


class OfImages(Fused):
    """Its result is channels-last, as it is quickest to make and to convolve."""

    def forward(self, *arguments: Any, **named: Any) -> Any:
        output = super().forward(*arguments, **named)
        return output if self.channels_last else output.contiguous()


class Convolution2d(OfImages, Convolution):
    def run(self: Any, epilogue: Epilogue, input: Tensor, *rest: Any, **named: Any) -> Any:
        if rest or named or not isinstance(input, Tensor) or input.dim() != 4:
            return super().run(epilogue, input, *rest, **named)
        if self._has_kernel() and dense_conv.serves(input, self.weight, self.transposed):
            window = (self.stride, self.padding, self.dilation, self.transposed)
            return dense_conv.convolve(input, self.weight, self.bias, *window, epilogue)
        return super().run(epilogue, input.contiguous(memory_format=torch.channels_last))

    def packed(self: Any) -> Tensor:
        if self._has_kernel() and dense_conv.suits(self.weight, self.transposed):
            return dense_conv.laid_out(self.weight, self.transposed)
        return self.weight.contiguous(memory_format=torch.channels_last)

    def _has_kernel(self: Any) -> bool:
        if self.groups != 1 or self.padding_mode != "zeros" or isinstance(self.padding, str):
            return False
        if not self.transposed:
            return True
        tiles = self.kernel_size == self.stride == self.stride[::-1]
        return tiles and (*self.padding, *self.output_padding, *self.dilation) == (0, 0, 0, 0, 1, 1)


class Deformable(OfImages):
    """Ours, torchvision's or mmcv's, given its offsets."""

    def run(self, epilogue: Epilogue, *arguments: Any, **named: Any) -> Any:
        return self._convolve_with(epilogue, *self._operands(*arguments, **named))

    def packed(self) -> Tensor:
        return packed_weight(self.weight)

    def _operands(
        self, input: Any = None, offset: Any = None, mask: Tensor | None = None, x: Any = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """mmcv calls the input `x`."""
        return input if x is None else x, offset, mask

    def _convolve_with(self: Any, epilogue: Epilogue, input: Tensor, offset: Tensor, mask: Tensor | None) -> Tensor:
        input = input.contiguous(memory_format=torch.channels_last)
        layer = (self.weight, getattr(self, "bias", None), self.stride, self.padding, self.dilation)
        if epilogue.fits((input.shape[0], self.out_channels, *offset.shape[2:]), product_dtype(input)):
            return deform_conv2d_fused(input, offset, *layer, mask, *epilogue)
        return epilogue.apply(deform_conv2d_fused(input, offset, *layer, mask))


class SelfDeforming(Deformable):
    """Ours or mmcv's, with a convolution that predicts the offsets, and after them any mask."""

    def _operands(self: Any, input: Any = None, x: Any = None) -> tuple[Tensor, Tensor, Tensor | None]:  # type: ignore[override]
        input = input if x is None else x
        sides = self.padding if len(self.padding) == 4 else None  # Only ours can have four.
        predicted = self.conv_offset(input if sides is None else functional.pad(input, sides[2:] + sides[:2]))
        groups = getattr(self, "offset_groups", None) or self.deform_groups
        offsets = 2 * groups * math.prod(self.kernel_size)
        if self.conv_offset.out_channels == offsets:
            return input, predicted, None
        return input, predicted[:, :offsets], predicted[:, offsets:].sigmoid()


class Sparse(Fused):
    """Ours or an adapter's, whose weight is (…kernel, C, Cout)."""

    def run(self: Any, epilogue: Epilogue, *arguments: Any, **named: Any) -> Any:
        return self._forward_with(epilogue, *arguments, *named.values())

    def per_weight(self, scale: Tensor) -> Tensor:
        return scale


class OfSpconv(Sparse):
    """Its weight is (Cout, …kernel, C), which with a single tap it reads as (C, Cout)."""

    conv1x1: bool
    in_channels: int

    def per_weight(self, scale: Tensor) -> Tensor:
        return scale.repeat(self.in_channels).view(self.weight.shape) if self.conv1x1 else Fused.per_weight(self, scale)

    def packed(self) -> Tensor:
        return self.weight if self.conv1x1 else self.weight.movedim(0, -1).contiguous().movedim(-1, 0)


_TORCH = "torch.nn.modules.conv"
_MMCV = "mmcv.cnn.bricks.wrappers"
_MIXINS: dict[str, type[Fused]] = {
    **{f"{library}.{name}": Convolution2d for library in (_TORCH, _MMCV) for name in ("Conv2d", "ConvTranspose2d")},
    **{f"{_TORCH}.{name}{axes}d": Convolution for name in ("Conv", "ConvTranspose") for axes in (1, 3)},
    "torch.nn.modules.linear.Linear": Fused,
    "driveops.nn.deform_conv.DeformConv2d": Deformable,
    "driveops.nn.deform_conv.DeformConv2dPack": SelfDeforming,
    "torchvision.ops.deform_conv.DeformConv2d": Deformable,
    "mmcv.ops.deform_conv.DeformConv2d": Deformable,
    "mmcv.ops.deform_conv.DeformConv2dPack": SelfDeforming,
    "mmcv.ops.modulated_deform_conv.ModulatedDeformConv2d": Deformable,
    "mmcv.ops.modulated_deform_conv.ModulatedDeformConv2dPack": SelfDeforming,
    "mmcv.ops.sparse_conv.SparseConvolution": Sparse,
    "driveops.compat.mx_driving.sparse.SparseConvolution": Sparse,
    "driveops.compat.spconv.conv.SparseConvolution": OfSpconv,
}


def mixin_for(module: Any) -> type[Fused] | None:
    """None unless it is a layer whose forward pass is known, on a weight of its own."""
    kind = type(module)
    owner = forward_owner(kind)
    if owner.__module__ == "driveops.compat.acceleration":
        owner = forward_owner(owner.__base__ or owner)
    mixin = Sparse if owner.__module__ == "driveops.nn.sparse" else _MIXINS.get(full_name(owner))
    own = dict(module.named_parameters(recurse=False))
    if mixin is None or "weight" not in own or (getattr(module, "bias", None) is not None and "bias" not in own):
        return None
    if issubclass(mixin, Sparse):  # mmcv's has the method only on our extension. spconv's may have an activation.
        activates = getattr(getattr(module, "act_type", None), "name", "None_") != "None_"
        return mixin if hasattr(module, "_forward_with") and not activates else None
    helper = getattr(kind, "_conv_forward", None)
    return mixin if helper is None or helper.__module__ == _TORCH else None
