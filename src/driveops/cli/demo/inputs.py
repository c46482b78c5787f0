"""From a frame to what the network reads."""

import dataclasses

import torch
from torch import Tensor

from driveops.data import Camera, Frame
from driveops.data.rig import surround_rig

IMAGE_SIZE = (256, 704)
_FARTHEST_DRAWN = 60.0  # Metres


def check_is_local(frame: Frame) -> None:
    matrices = [each for camera in frame.cameras for each in (camera.intrinsics, camera.lidar_to_camera)]
    if any(each.dtype is torch.float64 for each in (frame.points, frame.boxes, *matrices)):
        raise ValueError(
            "the frame is in map coordinates, and the demo looks round the origin; subtract the sensor's place"
        )


def network_cameras(frame: Frame) -> tuple[Camera, ...]:
    """The frame's cameras at the network's image size. A frame that has none gets six views of its scan."""
    cameras = frame.cameras or tuple(_view_of_scan(camera, frame.points[:, :3]) for camera in surround_rig())
    return tuple(_fitted(camera) for camera in cameras)


def _fitted(camera: Camera) -> Camera:
    """Cropped to the shape of IMAGE_SIZE, and scaled to it. The sky goes, as in Sparse4D."""
    _, height, width = camera.image.shape
    scale = max(IMAGE_SIZE[0] / height, IMAGE_SIZE[1] / width)
    rows, columns = (max(1, round(side / scale)) for side in IMAGE_SIZE)
    top, left = (height - rows) * 3 // 4, (width - columns) // 2
    cropped = camera.image[None, :, top : top + rows, left : left + columns].float()
    image = torch.nn.functional.interpolate(cropped, IMAGE_SIZE, mode="bilinear", antialias=True)[0]
    down, across = IMAGE_SIZE[0] / rows, IMAGE_SIZE[1] / columns
    change = torch.tensor([[across, 0, -left * across], [0, down, -top * down], [0, 0, 1]])
    return dataclasses.replace(camera, intrinsics=change @ camera.intrinsics, image=image.round().to(torch.uint8))


def _view_of_scan(camera: Camera, points: Tensor) -> Camera:
    """Nearer points are brighter."""
    _, height, width = camera.image.shape
    locations = camera.project(points)
    seen = ((locations > 0) & (locations < 1)).all(dim=1)
    x, y = (locations[seen] * torch.tensor([width - 1, height - 1])).long().unbind(1)
    brightness = 255 * (1 - points[seen].norm(dim=1) / _FARTHEST_DRAWN).clamp(min=0.2)
    plane = torch.zeros(height * width).scatter_reduce(0, y * width + x, brightness, "amax").view(1, height, width)
    image = torch.nn.functional.max_pool2d(plane, 3, 1, 1).to(torch.uint8).expand(3, -1, -1)
    return dataclasses.replace(camera, name=f"{camera.name} (drawn from the scan)", image=image)
