"""Faster forward passes for the modules of torch, torchvision and transformers, which are known here by name only."""

import functools
import inspect
import numbers
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from driveops.compat.shared.attention import attend, attend_packed
from driveops.compat.subclasses import forward_owner, full_name, picklable_subclass
from driveops.core import checks, torch_private
from driveops.ops.add_relu.op import add_relu_
from driveops.ops.deform_conv.op import deform_conv2d
from driveops.ops.pooling.op import max_pool2d

Forward = Callable[..., Any]

_ONLY_ON_CPU = ("add_relu_", "max_pool2d")


def accelerate(model: nn.Module) -> dict[str, str]:
    """Makes a model use driveops wherever it can, in place.

    Each module stays the same object, with its parameters and hooks, and only gets a subclass with another `forward`.
    Residual blocks and pooling gain only on a CPU. On a GPU our call would cost the host more than it saves the
    device, and stop `torch.compile` from fusing them, so there they are left alone.

    Returns:
        The names of the modules that changed, each with the operator that it now uses.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    is_on_cpu = all(parameter.is_cpu or parameter.is_meta for parameter in model.parameters())
    changed = {}
    for name, module in model.named_modules():
        kind: type = type(module)
        found = _replacement(kind)
        if not found or "forward" in vars(module) or (isinstance(module, nn.MaxPool2d) and not _is_stem_pool(module)):
            continue
        operator = found[0]
        if is_on_cpu or operator not in _ONLY_ON_CPU:
            module.__class__ = _subclass(kind)
            changed[name] = operator
    return changed


def _replacement(kind: type) -> tuple[str, Forward] | None:
    owner: Any = forward_owner(kind)
    name = full_name(owner)
    if name in _KNOWN:
        return _KNOWN[name]
    if not name.startswith("transformers.models.") or not inspect.isfunction(owner.forward):
        return None
    if owner.__name__ == "MultiScaleDeformableAttention" and _parameters(owner.forward) == _parameters(_attend):
        return "deformable_attention", _attend
    if "multi_scale_deformable_attention" in owner.forward.__code__.co_names and ".mask2former." in name:
        # Its own code, looking up that one name elsewhere.
        own = owner.forward
        names = own.__globals__ | {"multi_scale_deformable_attention": attend_packed}
        return "deformable_attention", types.FunctionType(
            own.__code__, names, own.__name__, own.__defaults__, own.__closure__
        )
    return None


def _parameters(function: Forward) -> list[str]:
    return list(inspect.signature(function).parameters)


@functools.cache
def _subclass(kind: type) -> type:
    _, forward = _replacement(kind)  # type: ignore[misc]
    members = {"forward": forward, "_plain_forward": kind.forward, "__module__": __name__}  # type: ignore[attr-defined]
    return picklable_subclass((kind,), members, _blank, (kind,))


def _blank(kind: type) -> Any:
    """Pickles name this function, so it must stay."""
    return object.__new__(_subclass(kind))


def _is_stem_pool(layer: nn.MaxPool2d) -> bool:
    window = [
        (each[0] if len(set(each)) == 1 else None) if isinstance(each, (tuple, list)) else each
        for each in (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    ]
    is_stem = all(isinstance(each, numbers.Integral) for each in window) and window == [3, 2, 1, 1]
    return is_stem and not layer.ceil_mode and not layer.return_indices


def _is_float(x: Any) -> bool:
    """Integers, quantised tensors and the proxies of `torch.fx` are left to the module's own code."""
    return isinstance(x, Tensor) and x.dtype in checks.FLOATS


def _is_cpu_float(x: Any) -> bool:
    """The model may have moved since it was changed."""
    return _is_float(x) and x.is_cpu


def _pool(self: Any, input: Tensor) -> Tensor:
    return max_pool2d(input) if _is_cpu_float(input) and _is_stem_pool(self) else self._plain_forward(input)


def _convolve(self: Any, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
    if not _is_float(input):
        return self._plain_forward(input, offset, mask)
    return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


def _residual(self: Any, x: Tensor, bottleneck: bool) -> Tensor:
    """A ReLU that has hooks must be called, so that block stays as it was."""
    if torch_private.may_have_hooks(self.relu) or type(self.relu) is not nn.ReLU or not _is_cpu_float(x):
        return self._plain_forward(x)
    branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
    if bottleneck:
        branch = self.bn3(self.conv3(self.relu(branch)))
    return add_relu_(branch, x if self.downsample is None else self.downsample(x))


def _attend(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    if level_start_index is None or value_spatial_shapes is None:
        return attend_packed(value, value_spatial_shapes_list, sampling_locations, attention_weights)
    return attend(value, value_spatial_shapes, level_start_index, sampling_locations, attention_weights)


_KNOWN: dict[str, tuple[str, Forward]] = {
    "torch.nn.modules.pooling.MaxPool2d": ("max_pool2d", _pool),
    "torchvision.ops.deform_conv.DeformConv2d": ("deform_conv2d", _convolve),
    "torchvision.models.resnet.BasicBlock": ("add_relu_", lambda self, x: _residual(self, x, bottleneck=False)),
    "torchvision.models.resnet.Bottleneck": ("add_relu_", lambda self, x: _residual(self, x, bottleneck=True)),
}
