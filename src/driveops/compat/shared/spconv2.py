"""Checkpoints that were trained with spconv 2, in layers whose weight is (…kernel, C, Cout)."""

from typing import Any

from torch import Tensor, nn

from driveops.nn import spconv2

# A module's `_version` is saved with its state. This one is for our own layout with weights from spconv 2, so that a
# layer still knows that after it is saved and loaded.
_CONVERTED_VERSION = 3


def trained_with_spconv2(layer: Any) -> bool:
    """spconv 2 puts each tap where a dense convolution does, which mmcv and mx_driving do not always."""
    return bool(layer._version == _CONVERTED_VERSION)


def is_pointwise(layer: Any) -> bool:
    """Whether spconv 2 runs the layer as one matrix product."""
    return spconv2.is_pointwise(layer.kernel_size, () if layer.subm else layer.stride)


def load_either_layout(
    layer: Any, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any, **named: Any
) -> None:
    """A `_load_from_state_dict` that also takes (Cout, …kernel, C). If both have one shape, the version decides."""
    weight = state_dict.get(prefix + "weight")
    if isinstance(weight, Tensor):
        version = local_metadata.get("version")
        shape = (*layer.kernel_size, layer.in_channels, layer.out_channels)
        is_theirs = spconv2.has_their_layout(weight, shape, version)
        if is_theirs:
            state_dict[prefix + "weight"] = spconv2.in_our_layout(weight, is_pointwise(layer))
        if is_theirs or version == _CONVERTED_VERSION:
            layer._version = _CONVERTED_VERSION
        elif version is not None:
            layer._version = type(layer)._version
    nn.Module._load_from_state_dict(layer, state_dict, prefix, local_metadata, *rest, **named)
