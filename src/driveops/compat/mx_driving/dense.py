"""Fused layers and small operators on dense tensors."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.mx_driving.scatter import graph_softmax as graph_softmax  # Pickles name these here.
from driveops.compat.mx_driving.scatter import scatter_add as scatter_add
from driveops.compat.mx_driving.scatter import scatter_max as scatter_max
from driveops.compat.mx_driving.scatter import scatter_mean as scatter_mean
from driveops.compat.shared import focal_loss
from driveops.compat.shared.names import function_class
from driveops.core import checks
from driveops.ops.dense.activation import bias_leaky_relu
from driveops.ops.dense.projection import project


def npu_max_pool2d(x: Tensor, kernel_size: Any, stride: Any, padding: Any) -> Tensor:
    return driveops.max_pool2d(x, kernel_size, stride, padding)


def npu_fused_bias_leaky_relu(x: Tensor, bias: Tensor, negative_slope: float = 0.2, scale: float = 2**0.5) -> Tensor:
    return bias_leaky_relu(x, bias, negative_slope, scale)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    return torch.hypot(x, y)


def npu_batch_matmul(projection_mat: Tensor, pts_extend: Tensor) -> Tensor:
    checks.shape("pts_extend", pts_extend, (*pts_extend.shape[:-2], projection_mat.shape[-1], 1), "(…, n, 1)")
    return project(projection_mat, pts_extend)


def npu_index_select(feature: Tensor, dim: int, index: Tensor) -> Tensor:
    return feature.index_select(dim, index)


def npu_unique(input_tensor: Tensor) -> Tensor:
    return input_tensor.detach().unique()


npu_add_relu = driveops.add_relu
sigmoid_focal_loss = focal_loss.sigmoid_focal_loss
Hypot = function_class("Hypot", hypot)
