"""Which points, and which nodes of a k-d tree, a cylinder reaches."""

import math
from typing import NamedTuple

from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, Vector, cast, flag_bits, load
from driveops.ops.points.cpu_tree import Point, is_finite


class Limits(NamedTuple):
    start: float
    stop: float
    square: float  # Of the radius.


class Cylinder(NamedTuple):
    centre: Point
    along: Point  # Its own three axes.
    beside: Point
    above: Point
    limits: Limits


@inline
def make_cylinder(centre: Point, matrix: Buffer, limits: Limits) -> Cylinder:
    return Cylinder(centre, _column(matrix, 0), _column(matrix, 1), _column(matrix, 2), limits)


@inline
def _column(matrix: Buffer, column: int) -> Point:
    return matrix[column], matrix[3 + column], matrix[6 + column]


@inline
def can_hold_points(cylinder: Cylinder) -> bool:
    """One that is not finite holds none, and no node's box could show that."""
    has_axes = is_finite(cylinder.along) & is_finite(cylinder.beside) & is_finite(cylinder.above)
    return has_axes & is_finite(cylinder.centre)


@inline
def _project(x: Vector, y: Vector, z: Vector, axis: Point) -> Vector:
    return (x * axis[0] + y * axis[1]) + z * axis[2]


@inline
def hit_bits(xs: Buffer, pitch: int, count: int, cylinder: Cylinder) -> int:
    """Of a vector of points, of which at most `count` exist. Their x, y and z are `pitch` apart."""
    x = load(xs, 0, count, math.nan) - cylinder.centre[0]
    y = load(xs, pitch, count) - cylinder.centre[1]
    z = load(xs, 2 * pitch, count) - cylinder.centre[2]
    along = _project(x, y, z, cylinder.along)
    beside = _project(x, y, z, cylinder.beside)
    above = _project(x, y, z, cylinder.above)
    start, stop, square = cylinder.limits
    return flag_bits((along > start) & (along < stop) & (beside * beside + above * above < square))


@inline
def is_ruled_out(box: Buffer, cylinder: Cylinder) -> bool:
    """Whether a node's box lies beyond the cylinder, as seen along the cylinder's own axes."""
    low, high = _extent(box, cylinder.centre, cylinder.along)
    beside = _distance_from_zero(_extent(box, cylinder.centre, cylinder.beside))
    above = _distance_from_zero(_extent(box, cylinder.centre, cylinder.above))
    start, stop, square = cylinder.limits
    return (high <= start) | (low >= stop) | (beside * beside + above * above >= square)


@inline
def _extent(box: Buffer, centre: Point, axis: Point) -> tuple[float, float]:
    """Of a node's box along an axis. Rounding keeps order, so no point of the node is given a coordinate beyond it."""
    low = high = cast(box, 0)
    for i in range(3):
        at_lower_face = (box[i] - centre[i]) * axis[i]
        at_upper_face = (box[3 + i] - centre[i]) * axis[i]
        low += at_lower_face if axis[i] > 0 else at_upper_face
        high += at_upper_face if axis[i] > 0 else at_lower_face
    return low, high


@inline
def _distance_from_zero(extent: tuple[float, float]) -> float:
    """An end that is NaN rules nothing out."""
    low, high = extent
    return max(low, -high, cast(low, 0))
