"""The overlap of a vector of pairs, as `reference` explains it, and its derivatives."""

import math

from driveops.cpu.kernel import helper, inline
from driveops.cpu.vector import Buffer, Vector, absolute, load, splat, where
from driveops.ops._shared.boxes.table import AREA, Box


@inline
def load_boxes(table: Buffer, boxes: int, first: int, count: int) -> Box:
    """From a (9, boxes) table. Lanes from `count` on are void."""
    at = table + first
    x, y, z = load(at, 0, count), load(at, boxes, count), load(at, 2 * boxes, count)
    halves = load(at, 3 * boxes, count), load(at, 4 * boxes, count), load(at, 5 * boxes, count)
    cos, sin, radius = load(at, 6 * boxes, count), load(at, 7 * boxes, count), load(at, 8 * boxes, count, -math.inf)
    return Box(x, y, z, halves[0], halves[1], halves[2], cos, sin, radius)


@inline
def repeat_box(table: Buffer, boxes: int, index: int) -> Box:
    at = table + index
    x, y, z = splat(at, at[0]), splat(at, at[boxes]), splat(at, at[2 * boxes])
    halves = splat(at, at[3 * boxes]), splat(at, at[4 * boxes]), splat(at, at[5 * boxes])
    cos, sin, radius = splat(at, at[6 * boxes]), splat(at, at[7 * boxes]), splat(at, at[8 * boxes])
    return Box(x, y, z, halves[0], halves[1], halves[2], cos, sin, radius)


@inline
def are_near(a: Box, table: Buffer, boxes: int, first: int, count: int) -> Vector:
    """Whether the circles round the boxes meet, which rules out most pairs for little work."""
    x, y = load(table, first, count) - a.x, load(table, boxes + first, count) - a.y
    reach = load(table, 8 * boxes + first, count, -math.inf) + a.radius
    return x * x + y * y < reach * absolute(reach)


@inline
def turned_back(x: Vector, y: Vector, box: Box) -> tuple[Vector, Vector]:
    return x * box.cos + y * box.sin, y * box.cos - x * box.sin


@inline
def _least(a: Vector, b: Vector) -> Vector:
    return where(a < b, a, b)


@inline
def _most(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inline
def _clamp(value: Vector, half: Vector) -> Vector:
    return _least(_most(value, half * -1), half)


@inline
def _unit(value: Vector) -> Vector:
    """Within 0 to 1; NaN gives 0."""
    return where(value > 0, where(value < 1, value, 1.0), 0.0)


@inline
def _choose(flags: Vector, a: Box, b: Box) -> Box:
    x, y = where(flags, a.x, b.x), where(flags, a.y, b.y)
    half_x, half_y = where(flags, a.half_x, b.half_x), where(flags, a.half_y, b.half_y)
    return Box(x, y, a.z, half_x, half_y, a.half_z, where(flags, a.cos, b.cos), where(flags, a.sin, b.sin), a.radius)


@helper
def _edge_integral(x0: Vector, y0: Vector, x1: Vector, y1: Vector, w: Vector, h: Vector) -> Vector:
    low, high, slope = _clamp(y0, h), _clamp(y1, h), x1 - x0
    enters, leaves = x0 + slope * _unit((low - y0) / (y1 - y0)), x1 - slope * _unit((y1 - high) / (y1 - y0))
    left, right = _least(leaves, w * -1) - _least(enters, w * -1), _most(leaves, w) - _most(enters, w)
    within, middle = _clamp(leaves, w) - _clamp(enters, w), (_clamp(leaves, w) + _clamp(enters, w)) * 0.5
    run = left + within + right
    return (high - low) * where(run == 0, middle, (within * middle + (right - left) * w) / run)


@helper
def shared_area(a: Box, b: Box) -> Vector:
    in_order = a.half_x * a.half_y <= b.half_x * b.half_y
    frame, other = _choose(in_order, a, b), _choose(in_order, b, a)
    w, h = frame.half_x, frame.half_y
    x, y = turned_back(other.x - frame.x, other.y - frame.y, frame)
    cos, sin = turned_back(other.cos, other.sin, frame)
    ux, uy, vx, vy = other.half_x * cos, other.half_x * sin, other.half_y * sin * -1, other.half_y * cos
    touching = (a.radius + b.radius > 0) & (absolute(x) < w + absolute(ux) + absolute(vx))
    touching &= absolute(y) < h + absolute(uy) + absolute(vy)
    touching &= absolute(x * cos + y * sin) < other.half_x + w * absolute(cos) + h * absolute(sin)
    touching &= absolute(y * cos - x * sin) < other.half_y + w * absolute(sin) + h * absolute(cos)
    x0, x1, x2, x3 = x + ux + vx, x - ux + vx, x - ux - vx, x + ux - vx
    y0, y1, y2, y3 = y + uy + vy, y - uy + vy, y - uy - vy, y + uy - vy
    area = _edge_integral(x0, y0, x1, y1, w, h) + _edge_integral(x1, y1, x2, y2, w, h)
    area += _edge_integral(x2, y2, x3, y3, w, h) + _edge_integral(x3, y3, x0, y0, w, h)
    return where(touching & (area > 0), _least(area, w * h * 4), 0.0)


@inline
def _shared_height(a: Box, b: Box) -> Vector:
    height = _least(a.z + a.half_z, b.z + b.half_z) - _most(a.z - a.half_z, b.z - b.half_z)
    return where(height > 0, height, 0.0)


@inline
def _volumes(a: Box, b: Box) -> Vector:
    return (a.half_x * a.half_y * a.half_z + b.half_x * b.half_y * b.half_z) * 8


@inline
def overlap(a: Box, b: Box, measure: int) -> Vector:
    """Boxes of a table that is not solid all have the same z and a height of 1."""
    area = shared_area(a, b)
    shared = area * _shared_height(a, b)
    return area if measure == AREA else _unit(shared / (_volumes(a, b) - shared))


@inline
def _within_slab(centre: Vector, slope: Vector, half: Vector) -> tuple[Vector, Vector, Vector]:
    """The s for which |centre + s·slope| ≤ half, and a weight: ½ for a line that runs along the slab's face."""
    first, second = (half * -1 - centre) / slope, (half - centre) / slope
    level, depth = absolute(slope) < 1e-15, half - absolute(centre)
    weight = where(absolute(depth) <= half * 1e-12, 0.5, where(depth > 0, half / half, 0.0))
    low, high = where(level, -math.inf, _least(first, second)), where(level, math.inf, _most(first, second))
    return low, high, where(level, weight, 1.0)


@helper
def _side_inside(x: Vector, y: Vector, along_x: Vector, along_y: Vector, half: Vector, b: Box) -> tuple[Vector, Vector]:
    """The length of a side that lies in `b`, and that part's moment about the side's middle, (x, y) in b's frame."""
    low_x, high_x, weight_x = _within_slab(x, along_x, b.half_x)
    low_y, high_y, weight_y = _within_slab(y, along_y, b.half_y)
    low, high = _clamp(_most(low_x, low_y), half), _clamp(_least(high_x, high_y), half)
    length = where(high > low, (high - low) * weight_x * weight_y, 0.0)
    return length, length * (high + low) * 0.5


@helper
def gradient(a: Box, b: Box, measure: int, grad: Vector) -> tuple[Vector, ...]:
    """By the seven columns of `a`. The area grows as the part of a's outline that lies in `b` moves outwards."""
    x, y = turned_back(a.x - b.x, a.y - b.y, b)
    cos, sin = turned_back(a.cos, a.sin, b)
    ux, uy, vx, vy = a.half_x * cos, a.half_x * sin, a.half_y * sin * -1, a.half_y * cos
    front, front_moment = _side_inside(x + ux, y + uy, sin * -1, cos, a.half_y, b)
    back, back_moment = _side_inside(x - ux, y - uy, sin, cos * -1, a.half_y, b)
    left, left_moment = _side_inside(x + vx, y + vy, cos * -1, sin * -1, a.half_x, b)
    right, right_moment = _side_inside(x - vx, y - vy, cos, sin, a.half_x, b)

    area, height = shared_area(a, b), _shared_height(a, b)
    union = _volumes(a, b) - area * height
    meet = area * height > 0
    by_shared = where(meet, grad if measure == AREA else grad * _volumes(a, b) / (union * union), 0.0)
    by_volume = where(meet, grad * (0 if measure == AREA else -1) * area * height / (union * union), 0.0)
    by_area, by_height = by_shared * height, by_shared * area
    top = _if_lower(a.z + a.half_z, b.z + b.half_z, by_height)
    bottom = _if_lower(b.z - b.half_z, a.z - a.half_z, by_height)
    forwards, sideways = (front - back) * by_area, (left - right) * by_area
    return (
        forwards * a.cos - sideways * a.sin,
        forwards * a.sin + sideways * a.cos,
        top - bottom,
        (front + back) * by_area * 0.5 + by_volume * a.half_y * a.half_z * 4,
        (left + right) * by_area * 0.5 + by_volume * a.half_x * a.half_z * 4,
        (top + bottom) * 0.5 + by_volume * a.half_x * a.half_y * 4,
        (front_moment + back_moment + left_moment + right_moment) * by_area * -1,
    )


@inline
def _if_lower(first: Vector, second: Vector, value: Vector) -> Vector:
    """Half of it at a tie, as in torch."""
    return where(first < second, value, where(first == second, value * 0.5, 0.0))
