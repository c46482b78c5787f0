"""The overlap of a vector of pairs, as `ops/boxes/reference.py` explains it, and its derivatives.

A box's frame has its origin at the box's centre and its axes along the box's sides. Vectors have no unary minus, hence
``* -1``.
"""

import math

from driveops.cpu.kernel import helper, inline
from driveops.cpu.vector import Buffer, Vector, absolute, flag_bits, load, splat, where
from driveops.ops._shared.boxes.cpu_table import RADIUS
from driveops.ops._shared.boxes.table import AREA, Box

_ROUNDING = 1e-12  # Of a length, relative to the boxes' own.
_PARALLEL_SLOPE = 1e-15  # A line with less slope than this is parallel to a slab,
_ON_FACE = 1e-12  # and runs along its face if it is this close to it, as a part of the slab's half width.


@inline
def load_boxes(table: Buffer, boxes: int, first: int, count: int) -> Box:
    """A box in each lane, from column `first` on of a (9, boxes) table. Lanes from `count` on are void."""
    column = table + first
    return Box(
        x=load(column, 0, count),
        y=load(column, boxes, count),
        z=load(column, 2 * boxes, count),
        half_x=load(column, 3 * boxes, count),
        half_y=load(column, 4 * boxes, count),
        half_z=load(column, 5 * boxes, count),
        cos=load(column, 6 * boxes, count),
        sin=load(column, 7 * boxes, count),
        radius=load(column, 8 * boxes, count, -math.inf),
    )


@inline
def repeat_box(table: Buffer, boxes: int, index: int) -> Box:
    """One box of a (9, boxes) table, in every lane."""
    column = table + index
    return Box(
        x=splat(table, column[0]),
        y=splat(table, column[boxes]),
        z=splat(table, column[2 * boxes]),
        half_x=splat(table, column[3 * boxes]),
        half_y=splat(table, column[4 * boxes]),
        half_z=splat(table, column[5 * boxes]),
        cos=splat(table, column[6 * boxes]),
        sin=splat(table, column[7 * boxes]),
        radius=splat(table, column[8 * boxes]),
    )


@inline
def are_near(a: Box, table: Buffer, boxes: int, first: int, count: int) -> Vector:
    """Whether the circle round `a` meets those round `load_boxes`'s. That rules out most pairs for little work."""
    dx = load(table, first, count) - a.x
    dy = load(table, boxes + first, count) - a.y
    reach = load(table, RADIUS * boxes + first, count, -math.inf) + a.radius
    return dx * dx + dy * dy < reach * absolute(reach)  # A square that keeps the sign of a void box's −inf.


@inline
def turned_back(x: Vector, y: Vector, box: Box) -> tuple[Vector, Vector]:
    """A vector in the box's own axes."""
    return x * box.cos + y * box.sin, y * box.cos - x * box.sin


@inline
def in_footprint(along: Vector, beside: Vector, box: Box) -> Vector:
    """Whether a point in the box's frame is inside it when seen from above. A void box holds nothing."""
    return (absolute(along) <= box.half_x) & (absolute(beside) <= box.half_y) & (box.radius > 0)


@inline
def minimum(a: Vector, b: Vector) -> Vector:
    return where(a < b, a, b)


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inline
def _clamp(value: Vector, half: Vector) -> Vector:
    """Within −half to half."""
    return minimum(maximum(value, half * -1), half)


@inline
def _clamp_to_unit(value: Vector) -> Vector:
    """Within 0 to 1; NaN gives 0."""
    return where(value > 0, where(value < 1, value, 1.0), 0.0)


@inline
def _choose_footprint(flags: Vector, a: Box, b: Box) -> Box:
    """The footprint of `a` where a flag is set, and of `b` elsewhere. The other fields are always those of `a`."""
    return Box(
        x=where(flags, a.x, b.x),
        y=where(flags, a.y, b.y),
        z=a.z,
        half_x=where(flags, a.half_x, b.half_x),
        half_y=where(flags, a.half_y, b.half_y),
        half_z=a.half_z,
        cos=where(flags, a.cos, b.cos),
        sin=where(flags, a.sin, b.sin),
        radius=a.radius,
    )


@inline
def half_axes(box: Box, cos: Vector, sin: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The vectors u and v from a box's centre to the middles of its front and left sides, if it has that yaw."""
    return box.half_x * cos, box.half_x * sin, box.half_y * sin * -1, box.half_y * cos


@inline
def are_touching(a: Box, b: Box) -> Vector:
    """Whether the footprints share any area, by the separating axis test on both axes of both boxes."""
    x, y = turned_back(b.x - a.x, b.y - a.y, a)
    cos, sin = turned_back(b.cos, b.sin, a)
    ux, uy, vx, vy = half_axes(b, cos, sin)
    touching = a.radius + b.radius > 0
    touching &= absolute(x) < a.half_x + absolute(ux) + absolute(vx)
    touching &= absolute(y) < a.half_y + absolute(uy) + absolute(vy)
    touching &= absolute(x * cos + y * sin) < b.half_x + a.half_x * absolute(cos) + a.half_y * absolute(sin)
    touching &= absolute(y * cos - x * sin) < b.half_y + a.half_x * absolute(sin) + a.half_y * absolute(cos)
    return touching


@inline
def may_share(box: Box, others: Box, area: Vector) -> bool:
    """False only if the box shares less than the `area` with each of the others.

    It is a quick bound, from rectangles round the others that are parallel to the box.
    """
    x, y = turned_back(others.x - box.x, others.y - box.y, box)
    cos, sin = turned_back(others.cos, others.sin, box)
    ux, uy, vx, vy = half_axes(others, cos, sin)
    rounding = (box.radius + others.radius) * _ROUNDING
    length = _shared_length(box.half_x, absolute(ux) + absolute(vx), x) + rounding
    width = _shared_length(box.half_y, absolute(uy) + absolute(vy), y) + rounding
    is_below = (length < 0) | (width < 0) | (length * width < area)
    return (flag_bits(others.radius > 0) & ~flag_bits(is_below)) != 0


@inline
def _shared_length(half: Vector, other_half: Vector, offset: Vector) -> Vector:
    """Of two intervals; negative if they are apart."""
    return minimum(offset + other_half, half) - maximum(offset - other_half, half * -1)


@helper
def _edge_integral(x0: Vector, y0: Vector, x1: Vector, y1: Vector, half_x: Vector, half_y: Vector) -> Vector:
    """∫ clamp(x) d clamp(y) along the edge from (x0, y0) to (x1, y1), in the frame of a box with those half sides."""
    # Only the stretch with |y| ≤ half_y counts. It goes from (start_x, start_y) to (end_x, end_y).
    start_y = _clamp(y0, half_y)
    end_y = _clamp(y1, half_y)
    start_x = x0 + (x1 - x0) * _clamp_to_unit((start_y - y0) / (y1 - y0))
    end_x = x1 - (x1 - x0) * _clamp_to_unit((y1 - end_y) / (y1 - y0))
    # The mean of clamp(x) on that stretch, from its parts to the left of the box, within it and to the right.
    left = minimum(end_x, half_x * -1) - minimum(start_x, half_x * -1)
    right = maximum(end_x, half_x) - maximum(start_x, half_x)
    within = _clamp(end_x, half_x) - _clamp(start_x, half_x)
    middle = (_clamp(end_x, half_x) + _clamp(start_x, half_x)) * 0.5
    run = left + within + right
    mean = where(run == 0, middle, (within * middle + (right - left) * half_x) / run)
    return (end_y - start_y) * mean


@helper
def shared_area(a: Box, b: Box) -> Vector:
    """The area that the footprints share: an integral round the larger one, in the frame of the smaller."""
    a_is_smaller = a.half_x * a.half_y <= b.half_x * b.half_y
    frame = _choose_footprint(a_is_smaller, a, b)
    other = _choose_footprint(a_is_smaller, b, a)
    half_x, half_y = frame.half_x, frame.half_y
    x, y = turned_back(other.x - frame.x, other.y - frame.y, frame)
    cos, sin = turned_back(other.cos, other.sin, frame)
    ux, uy, vx, vy = half_axes(other, cos, sin)

    # The other box's corners, counter-clockwise.
    x0, y0 = x + ux + vx, y + uy + vy
    x1, y1 = x - ux + vx, y - uy + vy
    x2, y2 = x - ux - vx, y - uy - vy
    x3, y3 = x + ux - vx, y + uy - vy
    area = _edge_integral(x0, y0, x1, y1, half_x, half_y) + _edge_integral(x1, y1, x2, y2, half_x, half_y)
    area += _edge_integral(x2, y2, x3, y3, half_x, half_y) + _edge_integral(x3, y3, x0, y0, half_x, half_y)
    is_real = are_touching(frame, other) & (area > 0)  # Boxes that are apart get exactly 0.
    return where(is_real, minimum(area, half_x * half_y * 4), 0.0)


@inline
def _shared_height(a: Box, b: Box) -> Vector:
    height = minimum(a.z + a.half_z, b.z + b.half_z) - maximum(a.z - a.half_z, b.z - b.half_z)
    return where(height > 0, height, 0.0)


@inline
def _sum_of_volumes(a: Box, b: Box) -> Vector:
    return (a.half_x * a.half_y * a.half_z + b.half_x * b.half_y * b.half_z) * 8


@inline
def overlap(a: Box, b: Box, measure: int) -> Vector:
    """The shared area, or the IoU of the volumes. Boxes of a table that is not solid have one z and a height of 1."""
    area = shared_area(a, b)
    shared = area * _shared_height(a, b)
    return area if measure == AREA else _clamp_to_unit(shared / (_sum_of_volumes(a, b) - shared))


@inline
def _within_slab(centre: Vector, slope: Vector, half: Vector) -> tuple[Vector, Vector, Vector]:
    """The lowest and highest s for which |centre + s·slope| ≤ half, and a weight.

    A line that is parallel to the slab gets every s, and a weight of 1 inside it, ½ along its face and 0 outside.
    """
    at_lower_face = (half * -1 - centre) / slope
    at_upper_face = (half - centre) / slope
    is_parallel = absolute(slope) < _PARALLEL_SLOPE
    low = where(is_parallel, -math.inf, minimum(at_lower_face, at_upper_face))
    high = where(is_parallel, math.inf, maximum(at_lower_face, at_upper_face))
    depth = half - absolute(centre)
    ones = half / half  # `where` needs one of its choices to be a vector.
    weight = where(absolute(depth) <= half * _ON_FACE, 0.5, where(depth > 0, ones, 0.0))
    return low, high, where(is_parallel, weight, 1.0)


@helper
def _side_inside(x: Vector, y: Vector, along_x: Vector, along_y: Vector, half: Vector, b: Box) -> tuple[Vector, Vector]:
    """The length of the part of a side that lies in `b`, and that part's moment about the side's middle.

    In b's frame, the side reaches `half` each way from (x, y), in the direction (along_x, along_y).
    """
    low_x, high_x, weight_x = _within_slab(x, along_x, b.half_x)
    low_y, high_y, weight_y = _within_slab(y, along_y, b.half_y)
    low = _clamp(maximum(low_x, low_y), half)
    high = _clamp(minimum(high_x, high_y), half)
    length = where(high > low, (high - low) * weight_x * weight_y, 0.0)
    return length, length * (high + low) * 0.5


@helper
def gradient(a: Box, b: Box, measure: int, grad: Vector) -> tuple[Vector, ...]:
    """`grad` times the derivatives of `overlap` by the x, y, z, dx, dy, dz and yaw of `a`.

    The area grows as the part of a's outline that lies in `b` moves outwards.
    """
    # How much of each side of `a` lies in `b`.
    x, y = turned_back(a.x - b.x, a.y - b.y, b)
    cos, sin = turned_back(a.cos, a.sin, b)
    ux, uy, vx, vy = half_axes(a, cos, sin)
    front, front_moment = _side_inside(x + ux, y + uy, sin * -1, cos, a.half_y, b)
    back, back_moment = _side_inside(x - ux, y - uy, sin, cos * -1, a.half_y, b)
    left, left_moment = _side_inside(x + vx, y + vy, cos * -1, sin * -1, a.half_x, b)
    right, right_moment = _side_inside(x - vx, y - vy, cos, sin, a.half_x, b)

    # The gradients of the shared volume and of a's own, and then of the shared area and height.
    area = shared_area(a, b)
    height = _shared_height(a, b)
    volumes = _sum_of_volumes(a, b)
    union = volumes - area * height
    meet = area * height > 0
    grad_shared = where(meet, grad if measure == AREA else grad * volumes / (union * union), 0.0)
    grad_volume = where(meet, grad * (0 if measure == AREA else -1) * area * height / (union * union), 0.0)
    grad_area = grad_shared * height
    grad_height = grad_shared * area

    # The gradients of moving a's top up and its bottom down, and all of it forwards and to its left.
    top = _if_lower(a.z + a.half_z, b.z + b.half_z, grad_height)
    bottom = _if_lower(b.z - b.half_z, a.z - a.half_z, grad_height)
    forwards = (front - back) * grad_area
    sideways = (left - right) * grad_area

    grad_x = forwards * a.cos - sideways * a.sin
    grad_y = forwards * a.sin + sideways * a.cos
    grad_z = top - bottom
    grad_dx = (front + back) * grad_area * 0.5 + grad_volume * a.half_y * a.half_z * 4
    grad_dy = (left + right) * grad_area * 0.5 + grad_volume * a.half_x * a.half_z * 4
    grad_dz = (top + bottom) * 0.5 + grad_volume * a.half_x * a.half_y * 4
    grad_yaw = (front_moment + back_moment + left_moment + right_moment) * grad_area * -1
    return grad_x, grad_y, grad_z, grad_dx, grad_dy, grad_dz, grad_yaw


@inline
def _if_lower(first: Vector, second: Vector, value: Vector) -> Vector:
    """`value` where first < second, and 0 where it is above. A tie gets half, as in the gradient of `torch.minimum`."""
    return where(first < second, value, where(first == second, value * 0.5, 0.0))
