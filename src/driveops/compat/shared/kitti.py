"""The rotated IoU of KITTI's evaluation, whose usual module needs an NVIDIA GPU to be imported."""

from types import ModuleType

import numpy as np
import torch

import driveops
from driveops.compat.shared.boxes import from_clockwise, ratio


def fill(module: ModuleType) -> None:
    vars(module)["rotate_iou_gpu_eval"] = rotate_iou_gpu_eval


def rotate_iou_gpu_eval(
    boxes: np.ndarray, query_boxes: np.ndarray, criterion: int = -1, device_id: int = 0
) -> np.ndarray:
    """The shared area over the union (−1), the query box (0), the box (1) or nothing. Angles run clockwise."""
    a, b = (
        from_clockwise(torch.tensor(np.ascontiguousarray(each), dtype=torch.float32, device="cpu"))
        for each in (boxes, query_boxes)
    )
    if criterion == 0:
        return ratio(b, a, of_union=False, aligned=False).T.contiguous().numpy()
    if criterion in (-1, 1):
        return ratio(a, b, of_union=criterion == -1, aligned=False).numpy()
    return driveops.box_overlap_bev(a, b).numpy()
