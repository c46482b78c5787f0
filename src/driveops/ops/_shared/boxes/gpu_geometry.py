"""The overlap of a block of pairs in f32, as `reference` explains it."""

import triton
import triton.language as tl

from driveops.gpu.kernel import load_f32
from driveops.ops._shared.boxes.table import Box


@triton.jit
def load_boxes(table: tl.tensor, boxes: tl.tensor, index: tl.tensor, wanted: tl.tensor) -> Box:
    """From a (9, boxes) table. Those that are not wanted are void."""
    at, step = table + index, tl.cast(boxes, index.dtype)
    return Box(
        load_f32(at, wanted),
        load_f32(at + step, wanted),
        load_f32(at + 2 * step, wanted),
        load_f32(at + 3 * step, wanted),
        load_f32(at + 4 * step, wanted),
        load_f32(at + 5 * step, wanted),
        load_f32(at + 6 * step, wanted),
        load_f32(at + 7 * step, wanted),
        tl.load(at + 8 * step, mask=wanted, other=float("-inf")),
    )


@triton.jit
def turned_back(x: tl.tensor, y: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    return x * cos + y * sin, y * cos - x * sin


@triton.jit
def overlap(a: Box, b: Box, MEASURE: tl.constexpr) -> tl.tensor:
    """A block whose boxes are all far apart does no more than find that out."""
    reach = a.radius + b.radius
    near = (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y) < reach * tl.abs(reach)
    result = tl.zeros(near.shape, tl.float32)
    if tl.max(near.to(tl.int32)) > 0:
        result = tl.where(near, _shared_area(a, b), 0.0)
        if MEASURE != "area":
            height = tl.minimum(a.half_z, b.z - a.z + b.half_z) - tl.maximum(-a.half_z, b.z - a.z - b.half_z)
            shared = result * tl.maximum(height, 0.0)
            result = _unit(shared / (8 * (a.half_x * a.half_y * a.half_z + b.half_x * b.half_y * b.half_z) - shared))
    return result


@triton.jit
def _shared_area(a: Box, b: Box) -> tl.tensor:
    first = a.half_x * a.half_y <= b.half_x * b.half_y
    w, h = tl.where(first, a.half_x, b.half_x), tl.where(first, a.half_y, b.half_y)
    long, wide = tl.where(first, b.half_x, a.half_x), tl.where(first, b.half_y, a.half_y)
    frame_cos, frame_sin = tl.where(first, a.cos, b.cos), tl.where(first, a.sin, b.sin)
    # Both boxes are symmetric about their centres, so the direction from one to the other does not matter.
    x, y = turned_back(b.x - a.x, b.y - a.y, frame_cos, frame_sin)
    cos, sin = turned_back(tl.where(first, b.cos, a.cos), tl.where(first, b.sin, a.sin), frame_cos, frame_sin)
    ux, uy, vx, vy = long * cos, long * sin, -wide * sin, wide * cos
    touching = (tl.abs(x) < w + tl.abs(ux) + tl.abs(vx)) & (tl.abs(y) < h + tl.abs(uy) + tl.abs(vy))
    touching &= tl.abs(x * cos + y * sin) < long + w * tl.abs(cos) + h * tl.abs(sin)
    touching &= tl.abs(y * cos - x * sin) < wide + w * tl.abs(sin) + h * tl.abs(cos)
    x0, x1, x2, x3 = x + ux + vx, x - ux + vx, x - ux - vx, x + ux - vx
    y0, y1, y2, y3 = y + uy + vy, y - uy + vy, y - uy - vy, y + uy - vy
    area = _edge_integral(x0, y0, x1, y1, w, h) + _edge_integral(x1, y1, x2, y2, w, h)
    area += _edge_integral(x2, y2, x3, y3, w, h) + _edge_integral(x3, y3, x0, y0, w, h)
    return tl.where(touching & (area > 0), tl.minimum(area, 4 * w * h), 0.0)


@triton.jit
def _edge_integral(x0: tl.tensor, y0: tl.tensor, x1: tl.tensor, y1: tl.tensor, w: tl.tensor, h: tl.tensor) -> tl.tensor:
    low, high = _clamp(y0, h), _clamp(y1, h)
    enters, leaves = x0 + (x1 - x0) * _unit((low - y0) / (y1 - y0)), x1 - (x1 - x0) * _unit((y1 - high) / (y1 - y0))
    left, right = tl.minimum(leaves, -w) - tl.minimum(enters, -w), tl.maximum(leaves, w) - tl.maximum(enters, w)
    within, middle = _clamp(leaves, w) - _clamp(enters, w), (_clamp(leaves, w) + _clamp(enters, w)) * 0.5
    run = left + within + right
    return (high - low) * tl.where(run == 0, middle, (within * middle + (right - left) * w) / run)


@triton.jit
def _clamp(value: tl.tensor, half: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, -half), half)


@triton.jit
def _unit(value: tl.tensor) -> tl.tensor:
    """Within 0 to 1; NaN gives 0."""
    return tl.where(value > 0, tl.minimum(value, 1.0), 0.0)
