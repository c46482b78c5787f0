"""The grown boxes bound a polygon's area from above and from below, so that it is seldom worked out."""

import math

import numpy as np
from torch import Tensor

from driveops.cpu.kernel import inline
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Vector, flag_bits, lanes, lowest_bit, where
from driveops.ops._shared.boxes.cpu_geometry import are_near, load_boxes, maximum, may_share, repeat_box, shared_area
from driveops.ops._shared.boxes.cpu_table import Table, value_at
from driveops.ops.boxes.cpu_ranking import one_run
from driveops.ops.boxes.cpu_suppression import suppress
from driveops.ops.boxes.margin import reference
from driveops.ops.boxes.margin.cpu_polygon import Polygon, polygon_area, scratch_for_polygon
from driveops.ops.boxes.margin.cpu_table import AREA, SLACK, load_field, make_table, rectangle, repeat_field
from driveops.ops.boxes.margin.reference import SMALLEST_UNION

_ROUNDING = 1e-5  # Far more than f32 makes of an area.


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    if not iou_threshold >= 0:  # Then it does not matter where the boxes are.
        return reference.nms_with_margin(boxes, iou_threshold, margin)
    table, _ = make_table(boxes, margin)
    areas = table.values[AREA * table.pitch :]
    keep = suppress(table, areas, one_run(table.pitch), iou_threshold, _is_beaten, scratch_for_polygon(margin))
    return keep.nonzero()[:, 0]


@inline
def _is_beaten(table: Table, column: int, rivals: Table, count: int, threshold: float, polygon: Polygon) -> bool:
    grown = repeat_box(table.values, table.pitch, column)
    area = value_at(table, AREA, column)
    slack = repeat_field(table, SLACK, column)
    part_needed = 1 - 1 / (1 + threshold)  # Of the two areas together.
    for first in range(0, count, lanes(rivals.values)):
        remaining = count - first
        if not flag_bits(are_near(grown, rivals.values, rivals.pitch, first, remaining)):
            continue
        others = load_boxes(rivals.values, rivals.pitch, first, remaining)
        needed = (load_field(rivals, AREA, first, remaining) + area) * part_needed
        rounding = (others.half_x * others.half_y + grown.half_x * grown.half_y + needed) * _ROUNDING
        if not may_share(grown, others, needed - rounding):
            continue
        most_shared = shared_area(others, grown)
        other_slack = load_field(rivals, SLACK, first, remaining)
        if flag_bits(_least_shared(most_shared, maximum(slack, other_slack)) > needed + rounding):
            return True
        candidates = flag_bits(most_shared > 0) & ~flag_bits(most_shared < needed - rounding)
        while candidates:
            rival = first + lowest_bit(candidates)
            candidates = without_lowest_bit(candidates)
            if _iou(rivals, rival, table, column, polygon) > np.float32(threshold):
                return True
    return False


@inline
def _least_shared(most_shared: Vector, slack: Vector) -> Vector:
    """A bound on the polygons' areas, from what the grown boxes share; or −inf.

    A polygon contains the true shared area if the mean of its vertices lies in that. At most four vertices lie beyond
    any side, by at most the margin, so an area that is over four margins thick will do. Twice the slack ensures that.
    """
    least = most_shared - slack
    return where(least > slack * 2, least, -math.inf)


@inline
def _iou(a: Table, a_column: int, b: Table, b_column: int, polygon: Polygon) -> np.float32:
    """In f32, as the reference has it."""
    shared = np.float32(polygon_area(rectangle(a, a_column), rectangle(b, b_column), polygon))
    union = np.float32(value_at(a, AREA, a_column)) + np.float32(value_at(b, AREA, b_column)) - shared
    smallest = np.float32(SMALLEST_UNION)
    return shared / (smallest if union < smallest else union)
