"""The targets of centre heads, for one scan at a time. Classes count from 1."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import checks
from driveops.ops.heatmap.targets import DRAW, ENCODE


def npu_gaussian(
    boxes: Tensor,
    out_size_factor: float,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size_x: float,
    voxel_size_y: float,
    pc_range_x: float,
    pc_range_y: float,
    feature_map_size_x: int,
    feature_map_size_y: int,
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, ...]:
    """The centres and radii of the first `max_objs` boxes; then their mask, indices and codes, padded to that many.

    As in mx_driving, `with_velocity` changes nothing: the codes have whatever extra columns the boxes have.
    """
    checks.tensors(boxes=boxes)
    checks.rank("boxes", boxes, 2, "(N, K)")
    max_objs = checks.integer("max_objs", max_objs, minimum=0)
    boxes = boxes[:max_objs].detach()
    stride = checks.number("out_size_factor", out_size_factor, 0)
    width, height = _map_size(feature_map_size_x, feature_map_size_y)
    voxel_x, voxel_y = checks.floats("voxel_size", (voxel_size_x, voxel_size_y), 2)
    low_x, low_y = checks.floats("pc_range", (pc_range_x, pc_range_y), 2)
    bounds = (low_x, low_y, low_x + width * voxel_x * stride, low_y + height * voxel_y * stride)
    radius = (checks.number("gaussian_overlap", gaussian_overlap, 0, 1), checks.integer("min_radius", min_radius, 0))
    labels = boxes.new_zeros((1, boxes.shape[0]), dtype=torch.int64)
    found = ENCODE.call(boxes[None], labels, 1, (width, height), bounds, stride, *radius, True)
    centres, radii, codes, indices, mask = (each[0] for each in found)

    if not norm_bbox:
        codes[:, 3:6] = boxes[:, 3:6].where(mask[:, None], 0)
    if flip_angle:
        codes[:, 6:8] = codes[:, 6:8].flip(1)
    padding = (0, max_objs - boxes.shape[0])
    mask = functional.pad(mask.view(torch.uint8), padding)
    return centres, radii, mask, functional.pad(indices, padding), functional.pad(codes, (0, 0, *padding))


def npu_draw_gaussian_to_heatmap(
    mask: Tensor,
    cur_class_id: Tensor,
    center_int: Tensor,
    radius: Tensor,
    feature_map_size_x: int,
    feature_map_size_y: int,
    num_classes: int,
) -> Tensor:
    """(num_classes, Y, X), from (2, n) centres. The other tensors may have more than n rows."""
    lists = {"mask": mask, "cur_class_id": cur_class_id, "radius": radius}
    checks.tensors(center_int=center_int, **lists)
    checks.rank("center_int", center_int, 2, "(2, n)")
    count = center_int.shape[1]
    checks.shape("center_int", center_int, (2, count), "(2, n)")
    for name, tensor in lists.items():
        if tensor.dim() != 1 or tensor.shape[0] < count:
            raise ValueError(f"{name} must be a vector of at least n = {count} entries, got {tuple(tensor.shape)}")
    rows = (center_int.T.int(), radius[:count].int(), cur_class_id[:count].long() - 1, mask[:count].bool())
    classes = checks.integer("num_classes", num_classes, minimum=1)
    return DRAW.call(*[each[None] for each in rows], classes, _map_size(feature_map_size_x, feature_map_size_y))[0]


def npu_assign_target_of_single_head(
    boxes: Tensor,
    cur_class_id: Tensor,
    num_classes: int,
    out_size_factor: float,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size: Any,
    pc_range: Any,
    feature_map_size: Any,
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, ...]:
    """The heat map, then the codes, indices and mask of `npu_gaussian`."""
    size = _x_and_y("feature_map_size", feature_map_size)
    grid = (*_x_and_y("voxel_size", voxel_size), *_x_and_y("pc_range", pc_range), *size)
    options = (norm_bbox, with_velocity, flip_angle, max_objs)
    found = npu_gaussian(boxes, out_size_factor, gaussian_overlap, min_radius, *grid, *options)
    centres, radii, mask, indices, codes = found
    return npu_draw_gaussian_to_heatmap(mask, cur_class_id, centres.T, radii, *size, num_classes), codes, indices, mask


def _map_size(width: Any, height: Any) -> tuple[int, ...]:
    return checks.integers("feature_map_size", (width, height), 2, minimum=1)


def _x_and_y(name: str, values: Any) -> tuple[Any, Any]:
    values = checks.as_python(name, values)
    if not isinstance(values, (tuple, list)) or len(values) < 2:
        raise ValueError(f"{name} must hold at least x and y, got {values!r}")
    return values[0], values[1]
