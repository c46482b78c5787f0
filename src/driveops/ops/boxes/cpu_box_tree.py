"""A tree of boxes, which bounds the area that a box can share with any of those below a node.

A box is taken as its spine, the line along the middle from its tail to its head, and its half width. Each node has a
frame of its own, set on the centre and along the spine of its longest box, and holds the ranges of its boxes'
`Features` in that frame. So a bundle of long, thin boxes gets thin bounds at any angle. A node is split in the middle
of one range, which parts boxes of different places, directions or sizes, however few of either kind there are.
"""

import math
from typing import Any, NamedTuple

import torch

from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, absolute, lanes, load, max_lanes, store, where

_LEAF_SIZE = 128  # A node of more boxes is split, unless they are identical.
_SIMILAR_SIZES = 16  # Areas or widths within this factor are no reason to part boxes that lie together.
_LARGEST = 1e308
_F64_ROUNDING = 1e-13  # Of a position, relative to the distances that went into it.
_F32_ROUNDING = 1e-6  # Of an area, relative to the boxes' own.


class Spine(NamedTuple):
    """One box, or a vector of them."""

    x: Any
    y: Any
    cos: Any  # Of the direction of its longer side.
    sin: Any
    half_length: Any
    half_width: Any
    area: Any  # As it counts in a union. With a margin round the box, that is less than the area within its outline.


class Features(NamedTuple):
    """Of a box in a node's frame, where u runs along the frame and v across it."""

    centre_u: Any
    centre_v: Any
    spine_u: Any  # From the centre to the head, which is the end with the higher u.
    spine_v: Any
    half_width: Any
    tail_u: Any
    tail_v: Any
    head_u: Any
    head_v: Any
    area: Any
    outline: Any  # The area within the outline.


SPINE_FIELDS = len(Spine._fields)
_FEATURES = len(Features._fields)
_CENTRE_U, _CENTRE_V, _SPINE_U, _SPINE_V, _HALF_WIDTH = range(5)
_TAIL_U, _TAIL_V, _HEAD_U, _HEAD_V, _AREA, _OUTLINE = range(5, _FEATURES)
_MOST_F64_LANES = 8


class BoxTree(NamedTuple):
    """One core's scratch. Node 1 is the root. Siblings are nodes 2i and 2i + 1, and a leaf's first child is 0."""

    spines: Buffer  # (7, pitch), in the order of the leaves.
    rows: Buffer  # (pitch,): which box each of those is.
    pitch: int
    starts: Buffer  # (nodes,): a node has the spines from its start to its stop.
    stops: Buffer
    parents: Buffer
    first_children: Buffer
    frames: Buffer  # (nodes, 4): x, y, cos and sin.
    ranges: Buffer  # (nodes, 11, 2): each feature's lowest and highest value.
    keys: Buffer  # (pitch,): while a node is split.
    lane_ranges: Buffer  # While a node is measured.


@inline
def most_nodes(boxes: int) -> int:
    """With the unused node 0. It is some ten times the usual number; beyond it, leaves are left unsplit."""
    return min(2 * boxes, boxes // 4 + 1024)


def scratch_for_tree(boxes: int) -> BoxTree:
    nodes = most_nodes(boxes)
    buffers: dict[str, Any] = {
        "spines": Scratch(SPINE_FIELDS * boxes, torch.float64),
        "rows": Scratch(boxes, torch.int64),
        "starts": Scratch(nodes, torch.int64),
        "stops": Scratch(nodes, torch.int64),
        "parents": Scratch(nodes, torch.int64),
        "first_children": Scratch(nodes, torch.int64),
        "frames": Scratch(4 * nodes, torch.float64),
        "ranges": Scratch(2 * _FEATURES * nodes, torch.float64),
        "keys": Scratch(boxes, torch.float64),
        "lane_ranges": Scratch(2 * _FEATURES * _MOST_F64_LANES, torch.float64),
    }
    return BoxTree(**buffers, pitch=boxes)


@inline
def put_box(tree: BoxTree, place: int, row: int, spine: Spine) -> None:
    """Before the tree is built."""
    tree.rows[place] = row
    for field in range(SPINE_FIELDS):
        tree.spines[field * tree.pitch + place] = spine[field]


@helper
def build_tree(tree: BoxTree, boxes: int, threshold: float) -> int:
    """Of the boxes that were put in the first so many places. Gives one more than the last node."""
    _add_node(tree, 1, parent=0, start=0, stop=boxes)
    node = 1
    end = 2
    while node < end:
        _measure(tree, node)
        start = tree.starts[node]
        stop = tree.stops[node]
        feature, cut = _choose_cut(tree.ranges + 2 * _FEATURES * node, threshold)
        if stop - start > _LEAF_SIZE and feature >= 0 and end + 2 <= most_nodes(boxes):
            middle = _split(tree, node, feature, cut)
            tree.first_children[node] = end
            _add_node(tree, end, parent=node, start=start, stop=middle)
            _add_node(tree, end + 1, parent=node, start=middle, stop=stop)
            end += 2
        node += 1
    return end


@inline
def _add_node(tree: BoxTree, node: int, parent: int, start: int, stop: int) -> None:
    tree.starts[node] = start
    tree.stops[node] = stop
    tree.parents[node] = parent
    tree.first_children[node] = 0
    half_lengths = tree.spines + 4 * tree.pitch
    longest = start
    half_length = 0.0
    for place in range(start, stop):
        if half_lengths[place] > half_length:
            longest = place
            half_length = half_lengths[place]
    for field in range(4):
        tree.frames[4 * node + field] = tree.spines[field * tree.pitch + longest]


@inline
def _in_frame(box: Spine, frame: Buffer) -> Spine:
    x = box.x - frame[0]
    y = box.y - frame[1]
    return Spine(
        x=x * frame[2] + y * frame[3],
        y=y * frame[2] - x * frame[3],
        cos=box.cos * frame[2] + box.sin * frame[3],
        sin=box.sin * frame[2] - box.cos * frame[3],
        half_length=box.half_length,
        half_width=box.half_width,
        area=box.area,
    )


@inline
def _load_features(tree: BoxTree, node: int, first: int) -> Features:
    """Of a vector of the node's boxes. Lanes beyond its last are NaN."""
    count = tree.stops[node] - first
    at = tree.spines + first
    loaded = Spine(
        x=load(at, 0, count, math.nan),
        y=load(at, tree.pitch, count),
        cos=load(at, 2 * tree.pitch, count),
        sin=load(at, 3 * tree.pitch, count),
        half_length=load(at, 4 * tree.pitch, count, math.nan),
        half_width=load(at, 5 * tree.pitch, count, math.nan),
        area=load(at, 6 * tree.pitch, count, math.nan),
    )
    box = _in_frame(loaded, tree.frames + 4 * node)
    spine_u = box.half_length * absolute(box.cos)
    spine_v = box.half_length * where(box.cos < 0, box.sin * -1, box.sin)
    return Features(
        centre_u=box.x,
        centre_v=box.y,
        spine_u=spine_u,
        spine_v=spine_v,
        half_width=box.half_width,
        tail_u=box.x - spine_u,
        tail_v=box.y - spine_v,
        head_u=box.x + spine_u,
        head_v=box.y + spine_v,
        area=box.area,
        outline=box.half_length * box.half_width * 4,
    )


@inline
def _measure(tree: BoxTree, node: int) -> None:
    """Finds the node's ranges."""
    step = lanes(tree.spines)
    lows = tree.lane_ranges
    highs = tree.lane_ranges + _FEATURES * step
    fill_row(lows, math.inf, _FEATURES * step)
    fill_row(highs, -math.inf, _FEATURES * step)
    for first in range(tree.starts[node], tree.stops[node], step):
        features = _load_features(tree, node, first)
        for feature in range(_FEATURES):
            value = features[feature]
            low = load(lows, feature * step)
            high = load(highs, feature * step)
            store(lows, feature * step, where(value < low, value, low))
            store(highs, feature * step, where(value > high, value, high))
    ranges = tree.ranges + 2 * _FEATURES * node
    for feature in range(_FEATURES):
        ranges[2 * feature] = -max_lanes(load(lows, feature * step) * -1)
        ranges[2 * feature + 1] = max_lanes(load(highs, feature * step))


@inline
def _low(ranges: Buffer, feature: int) -> float:
    return ranges[2 * feature]


@inline
def _high(ranges: Buffer, feature: int) -> float:
    return ranges[2 * feature + 1]


@inline
def _choose_cut(ranges: Buffer, threshold: float) -> tuple[int, float]:
    """A feature, and a value with boxes on both sides of it. The feature is −1 if they are all the same box."""
    # First part the boxes whose sizes differ too much for one to suppress the other.
    for feature in (_OUTLINE, _HALF_WIDTH):
        low = _low(ranges, feature)
        high = _high(ranges, feature)
        geometric_mean = math.sqrt(low) * math.sqrt(high)
        if high * min(threshold, 1 / _SIMILAR_SIZES) > low and low <= geometric_mean < high:
            return feature, geometric_mean
    feature = _widest_feature(ranges)
    if feature < 0:
        return feature, 0.0
    low = _low(ranges, feature)
    high = _high(ranges, feature)
    middle = max(low, -_LARGEST) / 2 + min(high, _LARGEST) / 2
    return feature, middle if low <= middle < high else low


@inline
def _widest_feature(ranges: Buffer) -> int:
    """The one whose range is widest for the size of the boxes in its direction, or else −1."""
    half_width = _high(ranges, _HALF_WIDTH)
    size_u = _high(ranges, _SPINE_U) + half_width
    size_v = max(-_low(ranges, _SPINE_V), _high(ranges, _SPINE_V)) + half_width
    widest = -1
    most = 0.0
    for feature in (_CENTRE_U, _CENTRE_V, _SPINE_U, _SPINE_V, _HALF_WIDTH):
        size = size_u if feature in (_CENTRE_U, _SPINE_U) else size_v
        relative = (_high(ranges, feature) - _low(ranges, feature)) / size
        if relative > most:
            widest = feature
            most = relative
    return widest


@inline
def _split(tree: BoxTree, node: int, feature: int, cut: float) -> int:
    """Moves the boxes whose feature is at most `cut` to the front, and says where the others start."""
    start = tree.starts[node]
    stop = tree.stops[node]
    for first in range(start, stop, lanes(tree.keys)):
        store(tree.keys, first, _load_features(tree, node, first)[feature], stop - first)
    middle = start
    for place in range(start, stop):  # With no branch: a box of the upper half is swapped with another of those.
        _swap(tree.rows, place, middle)
        for field in range(SPINE_FIELDS):
            _swap(tree.spines + field * tree.pitch, place, middle)
        middle += tree.keys[place] <= cut
    return middle


@inline
def _swap(values: Buffer, first: int, second: int) -> None:
    values[first], values[second] = values[second], values[first]


@inline
def _projected(ranges: Buffer, feature_u: int, cos: float, sin: float) -> tuple[float, float]:
    """The range, along a direction, of the vector that has this feature as its u and the next as its v."""
    low_u = _low(ranges, feature_u) * cos
    high_u = _high(ranges, feature_u) * cos
    low_v = _low(ranges, feature_u + 1) * sin
    high_v = _high(ranges, feature_u + 1) * sin
    return min(low_u, high_u) + min(low_v, high_v), max(low_u, high_u) + max(low_v, high_v)


@inline
def _distance(value: float, low: float, high: float) -> float:
    """From a value to a range; negative within it."""
    return max(low - value, value - high)


@inline
def _distance_to_spines(ranges: Buffer, box: Spine, cos: float, sin: float) -> float:
    """From the box's centre, along a direction."""
    low_tail, high_tail = _projected(ranges, _TAIL_U, cos, sin)
    low_head, high_head = _projected(ranges, _HEAD_U, cos, sin)
    return _distance(box.x * cos + box.y * sin, min(low_tail, low_head), max(high_tail, high_head))


@inline
def _distance_to_centres(ranges: Buffer, box: Spine, cos: float, sin: float) -> float:
    low, high = _projected(ranges, _CENTRE_U, cos, sin)
    return max(_distance(box.x * cos + box.y * sin, low, high), 0.0)


@inline
def may_suppress(tree: BoxTree, node: int, spine: Spine, threshold: float) -> bool:
    """False only if no box of the node has an IoU above the threshold with this one, rounding included."""
    ranges = tree.ranges + 2 * _FEATURES * node
    box = _in_frame(spine, tree.frames + 4 * node)
    low_u = _low(ranges, _TAIL_U)
    high_u = _high(ranges, _HEAD_U)
    low_v = min(_low(ranges, _TAIL_V), _low(ranges, _HEAD_V))
    high_v = max(_high(ranges, _TAIL_V), _high(ranges, _HEAD_V))
    their_half_width = _high(ranges, _HALF_WIDTH)
    span = abs(box.x) + abs(box.y) + box.half_length + (high_u - low_u) + (high_v - low_v)
    if not span < _LARGEST:
        return True
    rounding = _F64_ROUNDING * span

    # Apart along an axis of the frame, or one of the box.
    reach = box.half_width + their_half_width + rounding
    if _distance(box.x, low_u, high_u) > box.half_length * abs(box.cos) + reach:
        return False
    if _distance(box.y, low_v, high_v) > box.half_length * abs(box.sin) + reach:
        return False
    shared_width = reach - _distance_to_spines(ranges, box, -box.sin, box.cos)
    shared_length = box.half_length + their_half_width + rounding - _distance_to_spines(ranges, box, box.cos, box.sin)
    if shared_width < 0 or shared_length < 0:
        return False

    # An IoU is above t when the shared area is above t / (1 + t) of the two areas together.
    length = 2 * box.half_length
    width = 2 * box.half_width
    outline = length * width
    their_outline = _high(ranges, _OUTLINE)
    needed = threshold / (1 + threshold) * (box.area + _low(ranges, _AREA))
    needed -= _F32_ROUNDING * (outline + their_outline) + 2 * (length + width) * rounding
    if their_outline < needed or min(shared_length, length) * min(shared_width, width) < needed:
        return False
    # Boxes that cross share at most the parallelogram in which their two strips meet.
    low_across, high_across = _projected(ranges, _SPINE_U, -box.sin, box.cos)
    their_length_across = 2 * (_distance(0.0, low_across, high_across) - rounding)
    if their_length_across > 0 and width / their_length_across * their_outline < needed:
        return False
    # Mirror the shared area in the other box's centre. Both copies lie in that box, and they can coincide only where
    # this box meets its own mirror image.
    mirrored_length = max(length - 2 * _distance_to_centres(ranges, box, box.cos, box.sin), 0.0)
    mirrored_width = max(width - 2 * _distance_to_centres(ranges, box, -box.sin, box.cos), 0.0)
    return not their_outline + mirrored_length * mirrored_width < 2 * needed
