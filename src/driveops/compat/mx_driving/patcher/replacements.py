"""What the named patches put into other libraries."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.mx_driving import voxels
from driveops.compat.mx_driving.patcher.kinds import Function, Options
from driveops.core import checks
from driveops.ops.dense.projection import project

_LARGEST_PROJECTION = 4  # Beyond homogeneous coordinates, torch's product is the better one.


def voxelize(
    ctx: Any,
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Any:
    result = voxels.voxelization(points, voxel_size, coors_range, max_points, max_voxels, deterministic, "ZYX")
    return result if isinstance(result, Tensor) else result[1:]


def with_projections(matmul: Function) -> Function:
    """Many small square matrices times columns, as in lifting a camera's frustum, get `project`."""

    def multiply(*arguments: Any, **named: Any) -> Any:
        is_projection = len(arguments) == 2 and not named and _is_projection(*arguments)
        return project(*arguments) if is_projection else matmul(*arguments, **named)

    vars(multiply)["__prepare_scriptable__"] = lambda: _product  # TorchScript cannot read `multiply`.
    return multiply


def _product(input: Tensor, other: Tensor) -> Tensor:
    return input @ other


def _is_projection(matrices: Any, columns: Any) -> bool:
    if not (isinstance(matrices, Tensor) and isinstance(columns, Tensor)) or not 4 <= matrices.dim() == columns.dim():
        return False
    if matrices.dtype != columns.dtype or matrices.dtype not in checks.FLOATS:
        return False
    if any(each.is_nested or each.layout is not torch.strided for each in (matrices, columns)):
        return False
    size = matrices.shape[-1]
    return columns.shape[-1] == 1 and matrices.shape[-2] == columns.shape[-2] == size <= _LARGEST_PROJECTION


def is_plain_cpu_block(block: Any, x: Tensor) -> bool:
    """As in `driveops.accelerate`, a GPU gains nothing from a call of ours here."""
    has_extras = getattr(block, "with_plugins", False) or (block.with_cp and x.requires_grad)
    return x.is_cpu and x.dtype in checks.FLOATS and not has_extras


def basic_block(block: Any, x: Tensor) -> Tensor:
    return _join(block, x, _two_layers(block, x))


def bottleneck(block: Any, x: Tensor) -> Tensor:
    return _join(block, x, block.norm3(block.conv3(block.relu(_two_layers(block, x)))))


def _two_layers(block: Any, x: Tensor) -> Tensor:
    return block.norm2(block.conv2(block.relu(block.norm1(block.conv1(x)))))


def _join(block: Any, x: Tensor, branch: Tensor) -> Tensor:
    return driveops.add_relu_(branch, x if block.downsample is None else block.downsample(x))


def with_our_pool(make_stem: Function) -> Function:
    @functools.wraps(make_stem)
    def make(network: Any, *arguments: Any, **named: Any) -> None:
        make_stem(network, *arguments, **named)
        driveops.accelerate(network.maxpool)

    return make


def in_half_precision(forward: Function) -> Function:
    @functools.wraps(forward)
    def run(network: Any, x: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(x.device.type, torch.float16):
            return tuple([level.float() for level in forward(network, x)])

    return run


def taking_device_numbers(get_stream: Function) -> Function:
    """mmcv 1 passes a GPU's number, where torch has wanted a device since 2.1."""
    return lambda device: get_stream(torch.device("cuda", device) if isinstance(device, int) else device)


def restore_replica_flag(parallel: Any, _: Options) -> None:
    """mmcv 1 reads this attribute of torch's class, which torch 2 dropped."""
    parallel.MMDistributedDataParallel._use_replicated_tensor_module = False


def restore_numpy_aliases(numpy: Any, _: Options) -> None:
    for builtin in (bool, int, float):
        vars(numpy).setdefault(builtin.__name__, builtin)


def with_old_yaw(convert: Function) -> Function:
    """For LiDAR boxes as mmdetection3d 0.x had them: the width comes first, and the yaw is clockwise from −y."""

    @functools.wraps(convert)
    def to_nuscenes(detection: Any, *arguments: Any, **named: Any) -> Any:
        result = convert(detection, *arguments, **named)
        boxes = detection["boxes_3d" if "boxes_3d" in detection else "bboxes_3d"]
        if any(kind.__name__ == "CameraInstance3DBoxes" for kind in type(boxes).__mro__):
            return result
        converted = result[0] if isinstance(result, tuple) else result
        for box, sizes, yaw in zip(converted, boxes.dims.numpy(), boxes.yaw.tolist(), strict=True):
            box.wlh = sizes.copy()
            box.orientation = type(box.orientation)(axis=[0, 0, 1], radians=-yaw - math.pi / 2)
        return result

    return to_nuscenes
