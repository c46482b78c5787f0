import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops._shared.boxes.gpu_geometry import holds, in_frame, load_points
from driveops.ops._shared.boxes.gpu_table import load_boxes, make_table
from driveops.ops.boxes import gpu_plan


def points_in_boxes(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> None:
    plan = gpu_plan.points_in_boxes(platform_of(points.device), points)
    table = make_table(boxes, solid=True)
    scans = points if points.dim() == 3 else points[None]
    per_scan = scans.shape[1]
    _find_boxes(
        plan, scans, *scans.stride(), per_scan, table, boxes.shape[-2], table.shape[1], output, EVERY_BOX=every_box
    )


@kernel
def _find_boxes(
    points: tl.tensor,
    scan_stride: Size,
    point_stride: Size,
    axis_stride: Size,
    per_scan: Size,
    table: tl.tensor,
    boxes: Size,
    all_boxes: Size,
    output: tl.tensor,
    EVERY_BOX: tl.constexpr,
    POINTS: tl.constexpr,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Tests a block of (B, per_scan, F) `points` against the `boxes` boxes of their scan.

    With EVERY_BOX, `output` is (B, N, M) flags. Otherwise it is (B, N): the first box that holds the point, or −1.
    """
    scan, block = split(program(INDEX), tl.cdiv(per_scan, POINTS))
    within = block * POINTS + tl.arange(0, POINTS)[:, None]
    point = scan * per_scan + within
    wanted = within < per_scan
    x, y, z = load_points(points + scan * scan_stride + within * point_stride, axis_stride, wanted)
    found = tl.zeros((POINTS, BOXES), tl.int32) + boxes  # One past the last box stands for none.
    for first in range(0, boxes, BOXES):
        index = first + tl.arange(0, BOXES)[None, :]
        box = load_boxes(table, all_boxes, scan * boxes + index, index < boxes)
        along, beside, above = in_frame(box, x, y, z)
        inside = holds(box, along, beside, above)
        if EVERY_BOX:
            tl.store(output + point * boxes + index, inside, mask=wanted & (index < boxes))
        else:
            found = tl.minimum(found, tl.where(inside, index, boxes))
    if not EVERY_BOX:
        lowest = tl.min(found, axis=1, keep_dims=True)
        tl.store(output + point, tl.where(lowest < boxes, lowest, -1), mask=wanted)
