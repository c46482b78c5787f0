"""Points in boxes, and the overlap of a block of pairs as `ops/boxes/reference.py` explains it, in f32."""

import triton
import triton.language as tl

from driveops.gpu.kernel import load_f32, unfused_product
from driveops.ops._shared.boxes.table import Box

_NEGLIGIBLE = tl.constexpr(2.0**-12)  # Beside so small a sine, the cosine rounds to ±1.
_PARALLEL_SLOPE = tl.constexpr(1e-15)  # A line with less slope than this is parallel to a slab.


@triton.jit
def turned_back(x: tl.tensor, y: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    """A vector in the axes of a box with that yaw.

    Each product is rounded, so a box is exactly parallel to itself, and a point is in the same box as on a CPU.
    """
    return unfused_product(x, cos) + unfused_product(y, sin), unfused_product(y, cos) - unfused_product(x, sin)


@triton.jit
def load_points(at: tl.tensor, step: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """The x, y and z that begin at the pointers and lie `step` apart. Twice the step might overflow 32 bits."""
    return load_f32(at, wanted), load_f32(at + step, wanted), load_f32(at + step + step, wanted)


@triton.jit
def in_frame(box: Box, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tuple:
    """Points in the box's frame: how far along it, beside it and above its centre they lie."""
    along, beside = turned_back(x - box.x, y - box.y, box.cos, box.sin)
    return along, beside, z - box.z


@triton.jit
def holds(box: Box, along: tl.tensor, beside: tl.tensor, above: tl.tensor) -> tl.tensor:
    """Whether points in the box's frame are inside it or on a face. A void box holds nothing."""
    in_footprint = (tl.abs(along) <= box.half_x) & (tl.abs(beside) <= box.half_y)
    return in_footprint & (tl.abs(above) <= box.half_z) & (box.radius > 0)


@triton.jit
def relative_yaw(cos: tl.tensor, sin: tl.tensor, frame_cos: tl.tensor, frame_sin: tl.tensor) -> tl.tuple:
    """The cosine and sine of a yaw in another box's frame. Parallel sides get exactly ±1, so that they can coincide."""
    cos, sin = turned_back(cos, sin, frame_cos, frame_sin)
    exact_cos = tl.where(tl.abs(sin) < _NEGLIGIBLE, tl.where(cos < 0, -1.0, 1.0), cos)
    exact_sin = tl.where(tl.abs(cos) < _NEGLIGIBLE, tl.where(sin < 0, -1.0, 1.0), sin)
    return exact_cos, exact_sin


@triton.jit
def are_near(a: Box, b: Box) -> tl.tensor:
    """Whether the circles round the boxes meet. That rules out most pairs for little work."""
    reach = a.radius + b.radius
    dx = a.x - b.x
    dy = a.y - b.y
    return dx * dx + dy * dy < reach * tl.abs(reach)  # A square that keeps the sign of a void box's −inf.


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def overlap(a: Box, b: Box, MEASURE: tl.constexpr) -> tl.tensor:
    """The shared area, or the IoU of the volumes. A block whose boxes are all far apart only finds that out."""
    near = are_near(a, b)
    result = tl.zeros(near.shape, tl.float32)
    if any_of(near):
        result = tl.where(near, shared_area(a, b), 0.0)
        if MEASURE != "area":
            shared = result * shared_height(a, b)
            # Rounded exactly, since upright boxes on whole pixels often have just the IoU that NMS compares with.
            result = _clamp_to_unit(tl.div_rn(shared, sum_of_volumes(a, b) - shared))
    return result


@triton.jit
def shared_height(a: Box, b: Box) -> tl.tensor:
    rise = b.z - a.z
    return tl.maximum(tl.minimum(a.half_z, rise + b.half_z) - tl.maximum(-a.half_z, rise - b.half_z), 0.0)


@triton.jit
def sum_of_volumes(a: Box, b: Box) -> tl.tensor:
    return 8 * (a.half_x * a.half_y * a.half_z + b.half_x * b.half_y * b.half_z)


@triton.jit
def within_slab(centre: tl.tensor, slope: tl.tensor, half: tl.tensor) -> tl.tuple:
    """The lowest and highest s for which |centre + s·slope| ≤ half, and a weight.

    A line that is parallel to the slab gets every s, and a weight of 1 inside it, ½ along its face and 0 outside.
    """
    at_lower_face = (-half - centre) / slope
    at_upper_face = (half - centre) / slope
    is_parallel = tl.abs(slope) < _PARALLEL_SLOPE
    low = tl.where(is_parallel, float("-inf"), tl.minimum(at_lower_face, at_upper_face))
    high = tl.where(is_parallel, float("inf"), tl.maximum(at_lower_face, at_upper_face))
    return low, high, tl.where(is_parallel, step_below(tl.abs(centre), half), 1.0)


@triton.jit
def step_below(value: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """1 below the limit and 0 above it. A tie gets ½, as in the gradient of `torch.minimum`."""
    return tl.where(value < limit, 1.0, tl.where(value == limit, 0.5, 0.0))


@triton.jit
def shared_area(a: Box, b: Box) -> tl.tensor:
    """The area that the footprints share: an integral round the larger one, in the frame of the smaller."""
    a_is_smaller = a.half_x * a.half_y <= b.half_x * b.half_y
    half_x, half_y, frame_cos, frame_sin = _choose_shape(a_is_smaller, a, b)
    other_half_x, other_half_y, other_cos, other_sin = _choose_shape(a_is_smaller, b, a)
    # Both boxes are symmetric about their centres, so the direction from one to the other does not matter.
    x, y = turned_back(b.x - a.x, b.y - a.y, frame_cos, frame_sin)
    cos, sin = relative_yaw(other_cos, other_sin, frame_cos, frame_sin)
    # From the other box's centre to the middles of its front and left sides.
    ux, uy = other_half_x * cos, other_half_x * sin
    vx, vy = -other_half_y * sin, other_half_y * cos

    # The separating axis test, on both axes of both boxes, so that boxes that are apart get exactly 0.
    touching = tl.abs(x) < half_x + tl.abs(ux) + tl.abs(vx)
    touching &= tl.abs(y) < half_y + tl.abs(uy) + tl.abs(vy)
    touching &= tl.abs(x * cos + y * sin) < other_half_x + half_x * tl.abs(cos) + half_y * tl.abs(sin)
    touching &= tl.abs(y * cos - x * sin) < other_half_y + half_x * tl.abs(sin) + half_y * tl.abs(cos)

    # The other box's corners, counter-clockwise.
    x0, y0 = x + ux + vx, y + uy + vy
    x1, y1 = x - ux + vx, y - uy + vy
    x2, y2 = x - ux - vx, y - uy - vy
    x3, y3 = x + ux - vx, y + uy - vy
    area = _edge_integral(x0, y0, x1, y1, half_x, half_y) + _edge_integral(x1, y1, x2, y2, half_x, half_y)
    area += _edge_integral(x2, y2, x3, y3, half_x, half_y) + _edge_integral(x3, y3, x0, y0, half_x, half_y)
    return tl.where(touching & (area > 0), tl.minimum(area, 4 * half_x * half_y), 0.0)


@triton.jit
def _choose_shape(flags: tl.tensor, a: Box, b: Box) -> tl.tuple:
    """The half sides and the yaw of `a` where a flag is set, and of `b` elsewhere."""
    half_x = tl.where(flags, a.half_x, b.half_x)
    half_y = tl.where(flags, a.half_y, b.half_y)
    cos = tl.where(flags, a.cos, b.cos)
    sin = tl.where(flags, a.sin, b.sin)
    return half_x, half_y, cos, sin


@triton.jit
def _edge_integral(
    x0: tl.tensor, y0: tl.tensor, x1: tl.tensor, y1: tl.tensor, half_x: tl.tensor, half_y: tl.tensor
) -> tl.tensor:
    """∫ clamp(x) d clamp(y) along the edge from (x0, y0) to (x1, y1), in the frame of a box with those half sides."""
    # Only the stretch with |y| ≤ half_y counts. It goes from (start_x, start_y) to (end_x, end_y).
    start_y = clamp(y0, half_y)
    end_y = clamp(y1, half_y)
    start_x = x0 + (x1 - x0) * _clamp_to_unit((start_y - y0) / (y1 - y0))
    end_x = x1 - (x1 - x0) * _clamp_to_unit((y1 - end_y) / (y1 - y0))
    # The mean of clamp(x) on that stretch, from its parts to the left of the box, within it and to the right.
    left = tl.minimum(end_x, -half_x) - tl.minimum(start_x, -half_x)
    right = tl.maximum(end_x, half_x) - tl.maximum(start_x, half_x)
    within = clamp(end_x, half_x) - clamp(start_x, half_x)
    middle = (clamp(end_x, half_x) + clamp(start_x, half_x)) * 0.5
    run = left + within + right
    return (end_y - start_y) * tl.where(run == 0, middle, (within * middle + (right - left) * half_x) / run)


@triton.jit
def clamp(value: tl.tensor, half: tl.tensor) -> tl.tensor:
    """Within −half to half."""
    return tl.minimum(tl.maximum(value, -half), half)


@triton.jit
def _clamp_to_unit(value: tl.tensor) -> tl.tensor:
    """Within 0 to 1; NaN gives 0."""
    return tl.where(value > 0, tl.minimum(value, 1.0), 0.0)
