"""Folding a batch norm into the layer before it, now and whenever a checkpoint is loaded."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import nn

from driveops.compat.inference.layers import NORM_TO_FOLD
from driveops.compat.subclasses import forward_owner, full_name

_STATISTICS = ("running_mean", "running_var")
_MARK = "folded"  # The buffer by which an optimized model's state dict is known.
_NORMS = (
    full_name(forward_owner(nn.BatchNorm2d)),  # It serves every number of axes.
    "torch.nn.modules.batchnorm.SyncBatchNorm",
    "torchvision.ops.misc.FrozenBatchNorm2d",
    "mmdet.models.layers.brick_wrappers.FrozenBatchNorm2d",
    "mmdet3d.models.layers.norm.NaiveSyncBatchNorm1d",
    "mmdet3d.models.layers.norm.NaiveSyncBatchNorm2d",
)


class Absorbed(nn.Identity):
    """A norm or a ReLU whose work the layer before it does."""


def is_foldable(module: nn.Module) -> bool:
    """Whether in eval it is a batch norm with fixed statistics, which are its own tensors."""
    own = _own_tensors(module)
    is_plain = all(name in own or getattr(module, name, None) is None for name in ("weight", "bias"))
    return full_name(forward_owner(type(module))) in _NORMS and is_plain and all(name in own for name in _STATISTICS)


def fold(model: nn.Module, layer_name: str, norm_name: str) -> None:
    """The norm loses its tensors, so that nothing is left which could be edited without effect."""
    layer: Any = model.get_submodule(layer_name)
    norm: Any = model.get_submodule(norm_name)
    parent = common_parent(layer_name, norm_name)
    start = len(parent) + 1 if parent else 0
    needed = tuple(name for name in _own_tensors(norm) if name != "num_batches_tracked")
    had_bias = getattr(layer, "bias", None) is not None
    hook = _FoldOnLoad(layer_name[start:], norm_name[start:], needed, norm.eps, had_bias)
    model.get_submodule(parent).register_load_state_dict_pre_hook(hook)
    layer.fold_(norm)
    for name in _own_tensors(norm):
        delattr(norm, name)
    norm.__class__ = Absorbed
    norm.register_buffer(_MARK, torch.ones((), dtype=torch.bool, device=layer.weight.device))


def common_parent(name: str, other: str) -> str:
    shared = []
    for part, other_part in zip(name.split("."), other.split("."), strict=False):
        if part != other_part:
            break
        shared.append(part)
    return ".".join(shared)


def _own_tensors(module: nn.Module) -> dict[str, Any]:
    return dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))


class _FoldOnLoad(NamedTuple):
    """The hook of a module that holds a layer and its norm. It hands the layer the norm of an original checkpoint.

    Attributes:
        needed: The names of the norm's tensors.
    """

    layer: str
    norm: str
    needed: tuple[str, ...]
    eps: float
    had_bias: bool

    def __call__(self, parent: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        layer = f"{prefix}{self.layer}."
        norm = f"{prefix}{self.norm}."
        keys = [layer + "weight", *[layer + "bias"] * self.had_bias, *[norm + name for name in self.needed]]
        lacking = [key for key in keys if key not in state]
        if norm + _MARK in state or lacking == keys:
            return
        if lacking:
            raise RuntimeError(
                f"state_dict must hold all or none of {keys}, which are merged into one layer; it lacks {lacking}"
            )
        bias = parent.get_parameter(f"{self.layer}.bias")
        tensors = {name: state.pop(norm + name).to(bias.device) for name in self.needed}
        for name, tensor in tensors.items():
            if tensor.shape != bias.shape:
                raise RuntimeError(f"{norm}{name} must have shape {tuple(bias.shape)}, got {tuple(tensor.shape)}")
        state.pop(norm + "num_batches_tracked", None)
        state[norm + _MARK] = torch.ones((), dtype=torch.bool)
        state[layer + NORM_TO_FOLD] = SimpleNamespace(**({"weight": None, "bias": None} | tensors), eps=self.eps)
        # With `assign=True` the layer would otherwise fold into the caller's tensors.
        state[layer + "weight"] = state[layer + "weight"].clone()
        state[layer + "bias"] = (
            state[layer + "bias"].clone() if self.had_bias else torch.zeros_like(tensors["running_mean"])
        )
