"""One moment of a drive, in the LiDAR's coordinates."""

import dataclasses
import itertools

import torch
from torch import Tensor

_NEAREST_DEPTH = 0.1  # Metres


@dataclasses.dataclass(frozen=True)
class Camera:
    """A pinhole camera that looks along +z, with x to the right and y down.

    Attributes:
        intrinsics: (3, 3), in pixels of `image`.
        lidar_to_camera: (4, 4).
        image: (3, H, W) uint8 RGB.
    """

    name: str
    intrinsics: Tensor
    lidar_to_camera: Tensor
    image: Tensor

    def project(self, points: Tensor) -> Tensor:
        """(…, 3) points to (…, 2) locations (x, y), with the image from 0 to 1; −1 behind the camera."""
        # In a frame with map coordinates, the pose is f64 and the intrinsics are not.
        dtype = torch.promote_types(self.intrinsics.dtype, self.lidar_to_camera.dtype)
        matrix = (self.intrinsics.to(dtype) @ self.lidar_to_camera[:3].to(dtype)).to(points)
        projected = points @ matrix[:, :3].T + matrix[:, 3]
        depth = projected[..., 2:]
        size = points.new_tensor([self.image.shape[2], self.image.shape[1]])
        return torch.where(depth > _NEAREST_DEPTH, projected[..., :2] / depth.clamp(min=_NEAREST_DEPTH) / size, -1)


@dataclasses.dataclass(frozen=True)
class Frame:
    """A scan, with the cameras and labelled boxes that go with it.

    Attributes:
        points: (N, F), with x, y and z in metres first.
        boxes: (K, 7 + E): centre, size, counter-clockwise yaw in radians, and any further columns, such as a velocity.
        labels: One for each box.
    """

    points: Tensor
    cameras: tuple[Camera, ...] = ()
    boxes: Tensor = dataclasses.field(default_factory=lambda: torch.zeros(0, 7))
    labels: tuple[str, ...] = ()


def turn(vectors: Tensor, yaw: Tensor) -> Tensor:
    """(…, 3) vectors turned counter-clockwise about z."""
    x, y, z = vectors.unbind(-1)
    cos, sin = yaw.cos(), yaw.sin()
    return torch.stack(torch.broadcast_tensors(x * cos - y * sin, x * sin + y * cos, z), dim=-1)


def box_points(boxes: Tensor, fractions: Tensor) -> Tensor:
    """(K, P, 3) points of (K, 7 + E) boxes, from (P, 3) or (K, P, 3) places that run from −½ to ½ along each side."""
    return boxes[:, None, :3] + turn(fractions * boxes[:, None, 3:6], boxes[:, None, 6])


def box_corners(boxes: Tensor) -> Tensor:
    """(K, 8, 3). Bits 2, 1 and 0 of a corner's number say whether it is at the front, on the left and on top."""
    return box_points(boxes, boxes.new_tensor(list(itertools.product((-0.5, 0.5), repeat=3))))
