"""Batch normalisation of a number of rows that the compiler does not know."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import symbols
from driveops.core.torch_private import assume


def apply_to_rows(module: torch.nn.Module, rows: Tensor) -> Tensor:
    """``module(rows)``, for any module that takes a sparse tensor's (N, C) features."""
    is_norm = isinstance(module, torch.nn.BatchNorm1d) and not isinstance(rows, torch.fx.Proxy)
    return normalize_any_rows(module, rows) if is_norm else module(rows)


def normalize_any_rows(norm: Any, rows: Tensor) -> Tensor:
    """``norm(rows)``, for (N, C) rows. A compiled program that called that directly would assert that N is not 0.

    Here the norm always gets two rows or more. In the place of none it gets two whose mean and variance are the running
    ones, which therefore stay as they are.
    """
    count = rows.shape[0]
    if not symbols.is_unknown(count):
        return norm(rows)
    if norm.training or norm.running_mean is None:
        assume(count != 1)  # The norm itself refuses that.
    if norm.running_mean is None:
        spare = rows.new_zeros((2, rows.shape[1]))
    else:
        spread = (norm.running_var / 2).sqrt()
        spare = torch.stack((norm.running_mean - spread, norm.running_mean + spread)).to(rows.dtype)
    lacking: Any = torch.sym_max(2 - count, 0)
    assume(count + lacking >= 2)
    padded = torch.cat((rows, spare.index_select(0, torch.arange(lacking, device=rows.device))))
    assume(padded.numel() != 0)
    return torch.nn.functional.pad(norm(padded), (0, 0, 0, -lacking))
