"""PointPillars at KITTI's size, from points to boxes, with random weights."""

import math

import torch
from torch import nn

import driveops

VOXEL_SIZE, POINT_RANGE = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1)
MAX_POINTS = 32
CAR = (3.9, 1.6, 1.56)


def normalised(layer):
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU()]


class PointPillars(nn.Module):
    def __init__(self, width=64, depths=(3, 5, 5)):
        super().__init__()
        self.grid_size = driveops.voxel_grid_size(VOXEL_SIZE, POINT_RANGE)
        self.encoder = nn.Sequential(nn.Linear(10, width, bias=False), nn.BatchNorm1d(width), nn.ReLU())
        self.stages = nn.ModuleList()
        self.necks = nn.ModuleList()
        channels = width
        for stage, depth in enumerate(depths):
            layers = normalised(nn.Conv2d(channels, width << stage, 3, 2, 1, bias=False))
            channels = width << stage
            for _ in range(depth):
                layers += normalised(nn.Conv2d(channels, channels, 3, 1, 1, bias=False))
            self.stages.append(nn.Sequential(*layers))
            upsampling = nn.ConvTranspose2d(channels, 2 * width, 1 << stage, 1 << stage, bias=False)
            self.necks.append(nn.Sequential(*normalised(upsampling)))
        self.head = nn.Conv2d(2 * width * len(depths), 2 * 8, 1)  # Two anchors, each with a score and a box.

    def forward(self, points):
        x = self.canvas(points)
        maps = []
        for stage, neck in zip(self.stages, self.necks, strict=True):
            x = stage(x)
            maps.append(neck(x))
        return self.boxes(self.head(torch.cat(maps, dim=1))[0])

    def canvas(self, points):
        pillars, cells, counts = driveops.hard_voxelize(points, VOXEL_SIZE, POINT_RANGE, MAX_POINTS, 40_000)
        places = pillars[..., :3]
        means = places.sum(dim=1, keepdim=True) / counts[:, None, None]
        centres = (cells + 0.5) * points.new_tensor(VOXEL_SIZE) + points.new_tensor(POINT_RANGE[:3])
        is_point = torch.arange(MAX_POINTS, device=points.device) < counts[:, None]
        decorated = torch.cat((pillars, places - means, places - centres[:, None]), dim=2) * is_point[..., None]
        features = self.encoder(decorated.flatten(0, 1)).unflatten(0, decorated.shape[:2]).amax(dim=1)
        return driveops.pillars_to_bev(features, cells, self.grid_size)

    def boxes(self, maps):
        width = maps.shape[2]
        rows = maps.permute(1, 2, 0).reshape(-1, 8)
        logits, anchors = rows[:, 0].topk(100)
        codes = rows[anchors, 1:]
        cells = torch.stack((anchors // 2 % width, anchors // (2 * width)), dim=1)
        centres = (cells + 0.5) * (2 * VOXEL_SIZE[0]) + maps.new_tensor(POINT_RANGE[:2]) + codes[:, :2]
        yaws = codes[:, 6:] + (anchors[:, None] % 2) * (math.pi / 2)
        boxes = torch.cat((centres, codes[:, 2:3] - 1, codes[:, 3:6].exp() * maps.new_tensor(CAR), yaws), dim=1)
        likely = (logits > 0).nonzero()[:, 0]
        kept = likely[driveops.nms_bev(boxes[likely], logits[likely], iou_threshold=0.01)]
        return boxes[kept], logits[kept].sigmoid()


@torch.no_grad()
def fitted(model, points):
    """In eval, with norms that fit the scan, and a head that finds nothing where there are no points."""
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)):
            module.momentum = 1.0
    model.head.weight.mul_(0.1)
    model.head.bias[::8] = -0.3
    model.train()(points)
    return model.eval().requires_grad_(False)
