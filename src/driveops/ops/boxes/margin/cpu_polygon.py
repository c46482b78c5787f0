"""The polygon that `reference` defines, for one pair of boxes and in f64."""

import math
from typing import NamedTuple

import torch

from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.vector import Buffer

_Point = tuple[float, float]
_Corners = tuple[_Point, _Point, _Point, _Point]

_MOST_VERTICES = 24  # Each side crosses each other side, and every corner counts.


class Polygon(NamedTuple):
    """One core's scratch, and the margin."""

    xs: Buffer
    ys: Buffer
    angles: Buffer
    margin: float


class Rectangle(NamedTuple):
    x: float
    y: float
    dx: float
    dy: float
    cos: float
    sin: float


def scratch_for_polygon(margin: float) -> Polygon:
    vertices = Scratch(_MOST_VERTICES, torch.float64)
    return Polygon(xs=vertices, ys=vertices, angles=vertices, margin=float(margin))  # type: ignore[arg-type]


@helper
def polygon_area(a: Rectangle, b: Rectangle, polygon: Polygon) -> float:
    count = _list_vertices(a, b, polygon)
    _sort_round_their_mean(polygon, count)
    twice = 0.0
    for vertex in range(count):
        following = vertex + 1 if vertex + 1 < count else 0
        twice += _cross((polygon.xs[vertex], polygon.ys[vertex]), (polygon.xs[following], polygon.ys[following]))
    return abs(twice) / 2


@inline
def _list_vertices(a: Rectangle, b: Rectangle, polygon: Polygon) -> int:
    """The crossings of the outlines, then the corners that are within the margin of the other box. Says how many."""
    ours = _corners(a)
    theirs = _corners(b)
    count = 0
    for side in range(4):
        start = ours[side]
        edge = _difference(ours[(side + 1) % 4], start)
        for other_side in range(4):
            other_start = theirs[other_side]
            other_edge = _difference(theirs[(other_side + 1) % 4], other_start)
            offset = _difference(other_start, start)
            along = _cross(offset, other_edge) / _cross(edge, other_edge)
            other_along = _cross(offset, edge) / _cross(edge, other_edge)
            crosses = (along > 0) & (along < 1) & (other_along > 0) & (other_along < 1)
            count = _append_if(crosses, polygon, count, (start[0] + along * edge[0], start[1] + along * edge[1]))
    for number in range(4):
        count = _append_if(_holds(b, ours[number], polygon.margin), polygon, count, ours[number])
    for number in range(4):
        count = _append_if(_holds(a, theirs[number], polygon.margin), polygon, count, theirs[number])
    return count


@inline
def _append_if(is_vertex: bool, polygon: Polygon, count: int, point: _Point) -> int:
    """Gives the new count. It writes the point either way, since a branch here would often be mispredicted."""
    polygon.xs[count] = point[0]
    polygon.ys[count] = point[1]
    return count + is_vertex


@inline
def _sort_round_their_mean(polygon: Polygon, count: int) -> None:
    """An insertion sort, which also makes the mean their origin."""
    sum_x = 0.0
    sum_y = 0.0
    for vertex in range(count):
        sum_x += polygon.xs[vertex]
        sum_y += polygon.ys[vertex]
    for vertex in range(count):
        x = polygon.xs[vertex] - sum_x / count
        y = polygon.ys[vertex] - sum_y / count
        angle = _pseudo_angle(x, y)
        place = vertex
        while place and angle < polygon.angles[place - 1]:
            polygon.xs[place] = polygon.xs[place - 1]
            polygon.ys[place] = polygon.ys[place - 1]
            polygon.angles[place] = polygon.angles[place - 1]
            place -= 1
        polygon.xs[place] = x
        polygon.ys[place] = y
        polygon.angles[place] = angle


@inline
def _pseudo_angle(x: float, y: float) -> float:
    """It rises with atan2(y, x), which a kernel would need a library for."""
    size = abs(x) + abs(y)
    return math.copysign(1 - x / size, y) if size else 0.0


@inline
def _corners(box: Rectangle) -> _Corners:
    """Counter-clockwise from the rear right one."""
    return _corner(box, -0.5, -0.5), _corner(box, 0.5, -0.5), _corner(box, 0.5, 0.5), _corner(box, -0.5, 0.5)


@inline
def _corner(box: Rectangle, forwards: float, leftwards: float) -> _Point:
    u = box.dx * forwards
    v = box.dy * leftwards
    return box.x + (u * box.cos - v * box.sin), box.y + (u * box.sin + v * box.cos)


@inline
def _holds(box: Rectangle, point: _Point, margin: float) -> bool:
    x, y = _difference(point, (box.x, box.y))
    along = x * box.cos + y * box.sin
    beside = y * box.cos - x * box.sin
    return (abs(along) < box.dx / 2 + margin) & (abs(beside) < box.dy / 2 + margin)


@inline
def _difference(a: _Point, b: _Point) -> _Point:
    return a[0] - b[0], a[1] - b[1]


@inline
def _cross(a: _Point, b: _Point) -> float:
    return a[0] * b[1] - a[1] * b[0]
