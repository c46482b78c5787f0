"""A small camera and LiDAR network, with the sizes of Sparse4D on ResNet-50."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import driveops
from driveops.data import Camera, Frame
from driveops.data.frame import box_points

VOXEL_SIZE = (0.2, 0.2, 0.2)
POINT_RANGE = (-51.2, -51.2, -5.0, 51.2, 51.2, 3.0)

_CHANNELS = 256
_GROUPS = 8
_LEVELS = 4
_ANCHORS = 900
_FIXED_POINTS = torch.cat((torch.zeros(1, 3), 0.45 * torch.eye(3), -0.45 * torch.eye(3)))
_LEARNED_POINTS = 6
_VOXELS_AT_A_TIME = 1 << 14
_KEY_POINTS = len(_FIXED_POINTS) + _LEARNED_POINTS


class Outputs(NamedTuple):
    logits: Tensor  # (A,): whether each anchor is a labelled object.
    labelled: int  # The first anchors are the frame's boxes.
    voxels: Tensor  # (V, 3) occupied cells.
    locations: Tensor  # (A, P, M, 2)


class Network(nn.Module):
    """Every operator is called as ``run(operator, *arguments)``, so that the demo can watch."""

    def __init__(self, cameras: int, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run
        self.stem = nn.Sequential(*_normalised(3, 64, 7, stride=2), nn.ReLU())
        self.branch = nn.Sequential(
            *_normalised(64, 64, 1), nn.ReLU(), *_normalised(64, 64, 3), nn.ReLU(), *_normalised(64, _CHANNELS, 1)
        )
        self.shortcut = nn.Sequential(*_normalised(64, _CHANNELS, 1))
        self.deformable = driveops.nn.DeformConv2d(_CHANNELS, _CHANNELS, 3, padding=1)
        self.offset_and_mask = nn.Conv2d(_CHANNELS, 27, 3, padding=1)
        self.embed = nn.Sequential(nn.Linear(8, _CHANNELS), nn.ReLU(), nn.LayerNorm(_CHANNELS))
        self.key_points = nn.Linear(_CHANNELS, 3 * _LEARNED_POINTS)
        self.weights = nn.Linear(_CHANNELS, _KEY_POINTS * cameras * _LEVELS * _GROUPS)
        self.classify = nn.Linear(_CHANNELS, 1)

    def forward(self, frame: Frame, cameras: tuple[Camera, ...]) -> Outputs:
        maps = self._camera_features(torch.stack([camera.image for camera in cameras]) / 127.5 - 1)
        cells = self.run(driveops.dynamic_voxelize, frame.points, VOXEL_SIZE, POINT_RANGE)
        voxels = cells[cells[:, 0] >= 0].unique(dim=0)
        if len(voxels) == 0:
            raise ValueError(f"the scan must have points within {POINT_RANGE}, in metres from the sensor, but has none")

        anchors = _anchors(frame.boxes, voxels)
        pieces = voxel_centres(voxels).split(_VOXELS_AT_A_TIME)
        nearby = torch.stack([(torch.cdist(anchors[:, :3], piece) < 2).sum(dim=1, keepdim=True) for piece in pieces])
        queries = self.embed(torch.cat((anchors / 50, nearby.sum(dim=0).log1p()), dim=1))
        learned = self.key_points(queries).sigmoid().view(_ANCHORS, -1, 3) - 0.5
        points = box_points(anchors, torch.cat((_FIXED_POINTS.expand(_ANCHORS, -1, -1), learned), dim=1))
        locations = torch.stack([camera.project(points) for camera in cameras], dim=2)
        weights = self.weights(queries).view(_ANCHORS, -1, _GROUPS).softmax(dim=1)
        weights = weights.view(1, _ANCHORS, _KEY_POINTS, len(cameras), _LEVELS, _GROUPS)
        seen = self.run(driveops.deformable_aggregation, *maps, locations[None], weights)[0]
        return Outputs(self.classify(queries + seen)[:, 0], len(frame.boxes[:_ANCHORS]), voxels, locations.detach())

    def _camera_features(self, images: Tensor) -> tuple[Tensor, ...]:
        pooled = self.run(driveops.max_pool2d, self.stem(images))
        levels = [self.run(driveops.add_relu, self.branch(pooled), self.shortcut(pooled))]
        for _ in range(1, _LEVELS):
            levels.append(nn.functional.avg_pool2d(levels[-1], 2))
        # Stride 16, where ResNets have their first deformable stage.
        offset, mask = self.offset_and_mask(levels[2]).split([18, 9], dim=1)
        parameters = (self.deformable.weight, self.deformable.bias)
        levels[2] = self.run(driveops.deform_conv2d, levels[2], offset, *parameters, 1, 1, 1, mask.sigmoid())
        return driveops.flatten_feature_maps([level[None] for level in levels])


def voxel_centres(voxels: Tensor) -> Tensor:
    return (voxels + 0.5) * torch.tensor(VOXEL_SIZE) + torch.tensor(POINT_RANGE[:3])


def _anchors(boxes: Tensor, voxels: Tensor) -> Tensor:
    """The labelled boxes, then car-sized ones on occupied voxels."""
    centres = voxel_centres(voxels[torch.randint(len(voxels), (_ANCHORS,))])
    sizes = torch.tensor([4.5, 1.9, 1.7]).expand(_ANCHORS, 3)
    yaws = torch.pi * torch.rand(_ANCHORS, 1)
    return torch.cat((boxes[:, :7], torch.cat((centres, sizes, yaws), dim=1)))[:_ANCHORS]


def _normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]
