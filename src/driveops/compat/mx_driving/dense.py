import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared import focal_loss
from driveops.compat.shared.names import function_class
from driveops.compat.shared.outputs import check_output
from driveops.core import checks
from driveops.core.tensors import compute_dtype


def npu_max_pool2d(x: Tensor, kernel_size: Any, stride: Any, padding: Any) -> Tensor:
    return driveops.max_pool2d(x, kernel_size, stride, padding)


def npu_fused_bias_leaky_relu(x: Tensor, bias: Tensor, negative_slope: float = 0.2, scale: float = 2**0.5) -> Tensor:
    checks.shape("bias", bias, tuple(x.shape[1:2]), "(C,)")
    return torch.nn.functional.leaky_relu(x + bias.to(x.dtype).view(-1, *[1] * (x.dim() - 2)), negative_slope) * scale


def hypot(x: Tensor, y: Tensor) -> Tensor:
    return torch.hypot(x, y)


def npu_batch_matmul(projection_mat: Tensor, pts_extend: Tensor) -> Tensor:
    """Element by element, so that neither TF32 nor autocast rounds the coordinates."""
    checks.shape("pts_extend", pts_extend, (*pts_extend.shape[:-2], projection_mat.shape[-1], 1), "(…, n, 1)")
    products = projection_mat.to(compute_dtype(projection_mat.dtype)) * pts_extend.mT
    return products.sum(dim=-1, keepdim=True).to(projection_mat.dtype)


def npu_index_select(feature: Tensor, dim: int, index: Tensor) -> Tensor:
    return feature.index_select(dim, index)


def npu_unique(input_tensor: Tensor) -> Tensor:
    return input_tensor.detach().unique()


def scatter_add(src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: Any = None) -> Tensor:
    rows, targets, shape = _as_rows(src, index, out, dim, dim_size)
    sums = driveops.scatter_add(rows, targets, math.prod(shape)).view(*shape, *rows.shape[1:])
    _check_out(out, sums)
    return sums if out is None else _overwrite(out, out.detach() + sums)


def scatter_mean(src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: Any = None) -> Tensor:
    """`out` joins the sum, but not the count."""
    rows, targets, shape = _as_rows(src, index, out, dim, dim_size)
    means = driveops.scatter_mean(rows, targets, math.prod(shape)).view(*shape, *rows.shape[1:])
    _check_out(out, means)
    if out is None:
        return means
    counts = targets.bincount(minlength=math.prod(shape)).clamp(min=1).view(*shape, *[1] * (rows.dim() - 1))
    return _overwrite(out, out.detach() / counts + means)


def scatter_max(updates: Tensor, indices: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Where no row wins, the argmax is their number."""
    values, winners = driveops.scatter_max(updates, indices.flatten(), None if out is None else len(out))
    _check_out(out, values)
    wins = (winners >= 0) & (values != -math.inf if out is None else ~(values < out))
    values = values.where(wins, 0) if out is None else _overwrite(out, values.where(wins, out.detach()))
    return values, winners.where(wins, len(updates)).int()


def graph_softmax(src: Tensor, index: Tensor) -> Tensor:
    distinct, group = index.long().unique(return_inverse=True)
    powers = (src - driveops.gather_points(driveops.scatter_max(src.detach(), group, len(distinct))[0], group)).exp()
    return powers / (driveops.gather_points(driveops.scatter_add(powers, group, len(distinct)), group) + 1e-16)


def _check_out(out: Tensor | None, values: Tensor) -> None:
    if out is not None:
        check_output("out", out.detach(), tuple(values.shape), values.dtype)


def _overwrite(out: Tensor, values: Tensor) -> Tensor:
    """An earlier result may come back as `out`, and gets no gradient."""
    return (out.detach() if out.requires_grad else out).copy_(values)


def _as_rows(src: Tensor, index: Tensor, out: Tensor | None, dim: int, size: Any) -> tuple[Tensor, Tensor, list[int]]:
    """The axes that `index` spans are flattened. Gives the rows, their targets, and those axes of the result."""
    checks.dtype("index", index, checks.INTEGERS)
    dim = int(dim)
    if index.dim() == 1 and 0 < dim < src.dim():
        index = index.view(*[1] * dim, -1)
    if not -index.dim() <= dim < index.dim() <= src.dim():
        raise ValueError(
            f"dim must be an axis of index, which has at most those of src; got {dim} and {tuple(index.shape)}"
        )
    dim %= index.dim()
    while index.dim() > dim + 1 and index.shape[-1] == 1:
        index = index.squeeze(-1)
    for axis, size_along in enumerate(index.shape):
        if size_along not in (1, src.shape[axis]):
            raise ValueError(
                f"index must line up with the first axes of src, {tuple(src.shape)}; got {tuple(index.shape)}"
            )
    low, high = map(int, index.aminmax()) if index.numel() else (0, -1)
    shape = list(src.shape[: index.dim()])
    if out is not None:
        checks.rank("out", out, src.dim(), "of src, but for its size along dim")
    shape[dim] = out.shape[dim] if out is not None else high + 1 if size is None else int(size)
    if low < 0 or high >= shape[dim]:
        raise ValueError(f"index must be from 0 to {shape[dim] - 1}, got {low} to {high}")
    targets = index.new_zeros((), dtype=torch.int64)
    for axis, length in enumerate(shape):
        steps = torch.arange(src.shape[axis], device=src.device).view(-1, *[1] * (index.dim() - axis - 1))
        targets = targets * length + (index if axis == dim else steps)
    return src.flatten(0, index.dim() - 1), targets.expand(src.shape[: index.dim()]).flatten(), shape


npu_add_relu = driveops.add_relu
sigmoid_focal_loss = focal_loss.sigmoid_focal_loss
Hypot = function_class("Hypot", hypot)
