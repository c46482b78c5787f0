"""A LiDAR detector as people write one, for the tests of compilers and containers."""

import torch
from torch import nn

import driveops
from driveops.nn import SparseConv3d, SparseInverseConv3d, SparseModule, SparseSequential, SubMConv3d

VOXEL_SIZE, POINT_RANGE = (0.5, 0.5, 1.0), (0, 0, 0, 8, 8, 4)


def scans(*counts):
    return [torch.rand(count, 4) * torch.tensor([8, 8, 4, 1]) for count in counts]


def normalized(convolution):
    return SparseSequential(convolution, nn.BatchNorm1d(convolution.out_channels), nn.ReLU())


class Residual(SparseModule):
    def __init__(self, channels):
        super().__init__()
        self.first = normalized(SubMConv3d(channels, channels, 3, bias=False))
        self.second = SubMConv3d(channels, channels, 3, bias=False)
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x):
        y = self.second(self.first(x))
        return y.with_features(torch.relu(self.norm(y.features) + x.features))


def encoder(residual=True):
    return SparseSequential(
        normalized(SubMConv3d(4, 6, 3, bias=False)),
        normalized(SparseConv3d(6, 8, 3, 2, 1, bias=False)),
        *[Residual(8)] * residual,
        normalized(SparseConv3d(8, 8, 2, 2, bias=False)),
        SparseInverseConv3d(8, 8, 2),
    )


def voxelized(scans):
    voxels = driveops.hard_voxelize(scans, VOXEL_SIZE, POINT_RANGE, max_points=3, max_voxels=500)
    means = voxels.points.sum(dim=1) / voxels.counts[:, None]
    return driveops.SparseTensor(means, voxels.cells, driveops.voxel_grid_size(VOXEL_SIZE, POINT_RANGE), len(scans))


class Detector(nn.Module):
    def __init__(self, residual=True):
        super().__init__()
        self.encoder = encoder(residual)
        self.head = nn.Conv2d(16, 6, 1)

    def forward(self, scans):
        """The head's maps, and the boxes that are kept."""
        maps = self.head(self.encoder(voxelized(scans)).dense().permute(0, 1, 4, 3, 2).flatten(1, 2))
        rows = maps[0].flatten(1).T
        boxes = torch.cat((4 * rows[:, :2], 1 + rows[:, 2:4].abs(), rows[:, 4:5]), dim=1)
        confident = rows[:, 5] > rows[:, 5].mean()
        boxes, scores = boxes[confident], rows[confident, 5]
        return maps, boxes[driveops.nms_bev(boxes, scores, 0.5)]
