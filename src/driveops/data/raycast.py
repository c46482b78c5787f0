"""Rays cast at upright boxes that stand on flat ground."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.data.frame import box_corners, turn

GROUND_Z = -1.84  # The LiDAR is the origin, on the car's roof.
GROUND, SKY = -1, -2


class Hits(NamedTuple):
    """What each of R rays met first."""

    distance: Tensor  # (R,); infinite for the sky.
    box: Tensor  # (R,): a box's number, GROUND or SKY.
    axis: Tensor  # (R,): which of the box's axes the face is normal to.


def cast_rays(directions: Tensor, boxes: Tensor) -> Hits:
    """Casts (R, 3) unit vectors from the origin at (K, 7) boxes, none of which stands over or under it."""
    downwards = directions[:, 2] < 0
    distance = torch.where(downwards, GROUND_Z / directions[:, 2], math.inf)
    struck = torch.where(downwards, GROUND, SKY)
    axis = torch.full_like(struck, 2)

    # With the rays sorted by bearing, those that can meet a box are one run. Two turns let a run cross ±π.
    bearings, order = torch.atan2(directions[:, 1], directions[:, 0]).sort()
    bearings = torch.cat((bearings, bearings + 2 * math.pi))
    order = order.repeat(2)
    start, stop = torch.searchsorted(bearings, _bearing_ranges(boxes)).unbind(1)
    lengths = stop - start
    box = torch.repeat_interleave(lengths)
    ray = order[torch.arange(len(box)) + (stop - lengths.cumsum(dim=0))[box]]

    # In each box's own axes, a ray is inside once it has entered all three slabs, and until it leaves one.
    along = turn(directions[ray], -boxes[box, 6])
    centre = turn(boxes[:, :3], -boxes[:, 6])
    half = boxes[:, 3:6] / 2
    first = (centre - half)[box] / along
    second = (centre + half)[box] / along
    enters, face = torch.minimum(first, second).max(dim=1)
    met = ((enters > 0) & (enters < torch.maximum(first, second).amin(dim=1))).nonzero()[:, 0]
    distance.scatter_reduce_(0, ray[met], enters[met], "amin")
    nearest = met[enters[met] == distance[ray[met]]]
    # A box and its face are one number here, so that of equally near boxes the same one gives both.
    codes = (3 * struck + axis).scatter_reduce_(0, ray[nearest], 3 * box[nearest] + face[nearest], "amax")
    return Hits(distance, box=codes // 3, axis=codes % 3)


def _bearing_ranges(boxes: Tensor) -> Tensor:
    """(K, 2): the first bearing of each box, from −π to π, and its last."""
    centre = torch.atan2(boxes[:, 1], boxes[:, 0])
    corners = turn(box_corners(boxes), -centre[:, None])
    low, high = torch.atan2(corners[..., 1], corners[..., 0]).aminmax(dim=1)
    first = (centre + low + math.pi) % (2 * math.pi) - math.pi
    return torch.stack((first, first + high - low), dim=1)
