"""A simulated crossroads, as a spinning LiDAR and six cameras see it."""

import dataclasses
import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.data.frame import Camera, Frame
from driveops.data.raycast import Hits, cast_rays
from driveops.data.rig import pixel_rays, surround_rig
from driveops.data.street_layout import Layout, lay_out
from driveops.data.street_paint import paint

_BEAMS, _FIRINGS = 40, 1024
_ELEVATIONS = (-22.0, 4.0)  # Degrees
_RANGE, _RANGE_NOISE = 75.0, 0.015  # Metres
_LEAST_RETURNS = 5


def simulate_street(seed: int = 0, *, cameras: bool = True) -> Frame:
    """A street with cars, pedestrians, trees and houses. The same seed gives the same street.

    Args:
        cameras: Whether to render the six views, which takes far longer than the scan.

    Returns:
        Points of (x, y, z, reflectance) with +x ahead, and boxes for the objects that five or more beams met.
    """
    seed = checks.integer("seed", seed, minimum=0)
    layout = lay_out(seed)
    beams = _beams()
    hits = cast_rays(beams, layout.solids)
    returned = hits.distance < _RANGE
    beams = beams[returned]
    hits = Hits(*(field[returned] for field in hits))
    noise = torch.randn(len(beams), generator=torch.Generator().manual_seed(seed)) * _RANGE_NOISE
    reflectance = paint(layout, beams, hits).mean(dim=1, keepdim=True)
    points = torch.cat((beams * (hits.distance + noise)[:, None], reflectance), dim=1)

    owners = layout.owners[hits.box[hits.box >= 0]]
    seen = torch.bincount(owners[owners >= 0], minlength=len(layout.labels)) >= _LEAST_RETURNS
    labels = tuple(label for label, keep in zip(layout.labels, seen.tolist(), strict=True) if keep)
    views = tuple(_photograph(layout, camera) for camera in surround_rig()) if cameras else ()
    return Frame(points, views, layout.boxes[seen], labels)


def _beams() -> Tensor:
    """(firings·beams, 3) unit vectors, in the order of firing."""
    bearing = torch.arange(_FIRINGS)[:, None] * (2 * math.pi / _FIRINGS)
    elevation = torch.linspace(*_ELEVATIONS, _BEAMS).deg2rad()
    x, y, z = bearing.cos() * elevation.cos(), bearing.sin() * elevation.cos(), elevation.sin()
    return torch.stack(torch.broadcast_tensors(x, y, z), dim=-1).flatten(0, 1)


def _photograph(layout: Layout, camera: Camera) -> Camera:
    rays = pixel_rays(camera)
    colours = paint(layout, rays, cast_rays(rays, layout.solids))
    return dataclasses.replace(camera, image=(255 * colours).to(torch.uint8).T.reshape(camera.image.shape))
