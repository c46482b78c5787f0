"""The colour that a ray sees in the simulated street."""

import torch
from torch import Tensor

from driveops.data.frame import turn
from driveops.data.raycast import GROUND, GROUND_Z, SKY, Hits
from driveops.data.street_layout import KERB, LANE, Layout, Surface

_GLASS, _HAZE, _ZENITH = (0.17, 0.24, 0.32), (0.8, 0.87, 0.93), (0.33, 0.56, 0.87)
_ASPHALT, _PAVING, _MARKING = (0.27, 0.28, 0.3), (0.6, 0.59, 0.56), (0.9, 0.9, 0.86)
_LIGHT_BY_AXIS = (0.72, 0.88, 1.05)
_VISIBILITY = 220.0  # Metres


def paint(layout: Layout, directions: Tensor, hits: Hits) -> Tensor:
    """(R, 3) RGB from 0 to 1."""
    sky = hits.box == SKY
    distance = torch.where(sky, 0, hits.distance)
    points = directions * distance[:, None]
    haze = torch.tensor(_HAZE)
    colours = torch.where((hits.box == GROUND)[:, None], _ground(layout, points), _solids(layout, points, hits))
    colours = torch.lerp(haze, colours, torch.exp(-distance / _VISIBILITY)[:, None])
    above = torch.lerp(haze, torch.tensor(_ZENITH), (2.5 * directions[:, 2:]).clamp(0, 1))
    return torch.where(sky[:, None], above, colours).clamp(0, 1)


def _ground(layout: Layout, points: Tensor) -> Tensor:
    x, y = (points[:, :2] - torch.tensor(layout.crossing)).abs().unbind(1)
    along, across = torch.maximum(x, y), torch.minimum(x, y)
    lines = (across < 0.1) | (((across - LANE).abs() < 0.08) & (along % 6 < 3))
    zebra = ((along - KERB - 2).abs() < 1.5) & (across % 1.2 < 0.6)
    marked = (lines & (along > KERB + 4.5)) | zebra
    road = torch.where(marked[:, None], torch.tensor(_MARKING), torch.tensor(_ASPHALT))
    return torch.where((across < KERB)[:, None], road, torch.tensor(_PAVING))


def _solids(layout: Layout, points: Tensor, hits: Hits) -> Tensor:
    solid = hits.box.clamp(min=0)
    boxes, surface = layout.solids[solid], layout.surfaces[solid]
    local = turn(points - boxes[:, :3], -boxes[:, 6])
    sideways, width = (torch.where(hits.axis == 0, each[:, 1], each[:, 0]) for each in (local, boxes[:, 3:5]))
    window = ((sideways % 3 - 1.5).abs() < 0.8) & (((points[:, 2] - GROUND_Z) % 3.2 - 1.8).abs() < 0.8)
    pane = (sideways.abs() < 0.44 * width) & (local[:, 2] < 0.35 * boxes[:, 5])
    glass = (hits.axis != 2) & (((surface == Surface.FACADE) & window) | ((surface == Surface.CABIN) & pane))
    colours = torch.where(glass[:, None], torch.tensor(_GLASS), layout.colours[solid])
    return colours * torch.tensor(_LIGHT_BY_AXIS)[hits.axis, None]
