"""Six cameras round the LiDAR, with the fields of view of a nuScenes car."""

import math

import torch
from torch import Tensor

from driveops.data.frame import Camera

_WIDTH, _HEIGHT = 704, 396

# Name, then bearing and horizontal field of view in degrees.
_MOUNTS = (
    ("front", 0, 65),
    ("front right", -55, 65),
    ("front left", 55, 65),
    ("back", 180, 90),
    ("back left", 110, 65),
    ("back right", -110, 65),
)


def surround_rig() -> tuple[Camera, ...]:
    """Cameras at the origin, with +x ahead and black images."""
    cameras = []
    for name, bearing, view in _MOUNTS:
        focal = _WIDTH / 2 / math.tan(math.radians(view / 2))
        cos, sin = math.cos(math.radians(bearing)), math.sin(math.radians(bearing))
        intrinsics = torch.tensor([[focal, 0, _WIDTH / 2], [0, focal, _HEIGHT / 2], [0, 0, 1]])
        pose = torch.tensor([[sin, -cos, 0, 0], [0, 0, -1, 0], [cos, sin, 0, 0], [0, 0, 0, 1]])
        cameras.append(Camera(name, intrinsics, pose, torch.zeros(3, _HEIGHT, _WIDTH, dtype=torch.uint8)))
    return tuple(cameras)


def pixel_rays(camera: Camera) -> Tensor:
    """(H·W, 3) unit vectors through the pixels' centres, in the LiDAR's axes."""
    _, height, width = camera.image.shape
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    pixels = torch.stack((x, y, torch.ones_like(x)), dim=-1).flatten(0, 1)
    return torch.nn.functional.normalize(pixels @ camera.intrinsics.inverse().T @ camera.lidar_to_camera[:3, :3], dim=1)
