"""Inputs and oracles for the sparse layers of mmcv and of mx_driving."""

import torch
from torch.nn import functional

SHAPE = [5, 6, 7]


def sparse_input(library, channels=3, count=120):
    cells = torch.ones(2, *SHAPE).nonzero()[torch.randperm(420)[:count]].int()
    return library.SparseConvTensor(torch.randn(count, channels), cells, SHAPE, 2)


def rows_of(dense, cells):
    return dense.movedim(1, -1)[tuple(cells.long().T)]


def centred_convolution(x, weight, bias=None, dilation=1):
    """A submanifold layer with a (kx, ky, kz, C, Cout) weight, by way of the dense convolution."""
    padding = [size // 2 * dilation for size in weight.shape[:3]]
    return rows_of(functional.conv3d(x.dense(), weight.permute(4, 3, 0, 1, 2), bias, 1, padding, dilation), x.indices)


def as_spconv2(model, with_versions=True):
    """The state that the model would have with spconv 2's layers."""
    state = model.state_dict()
    for name, layer in model.named_modules():
        if hasattr(layer, "indice_key"):
            key = f"{name}.weight".lstrip(".")
            state[key] = state[key].movedim(4, 0).contiguous()
            state._metadata[name]["version"] = 2
    return state if with_versions else dict(state)
