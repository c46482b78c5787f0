"""The native pieces of a centre head, against mmdetection3d's own."""

import torch
from mmdet.models.losses import GaussianFocalLoss
from mmdet3d.models.task_modules.coders import CenterPointBBoxCoder

import driveops
from driveops.bench.workloads import heatmap
from tests.support import assert_close

SETTINGS = (10, heatmap.GRID_SIZE, heatmap.POINT_RANGE)


def test_targets_and_loss():
    boxes, labels = heatmap.objects(2, 30)
    targets = driveops.heatmap_targets(boxes, labels, *SETTINGS).heatmap
    assert_close(targets, heatmap.mmdet3d_targets()(boxes, labels))
    logits = torch.randn_like(targets) - 2
    theirs = GaussianFocalLoss()(logits.sigmoid(), targets, avg_factor=(targets == 1).sum().item())
    assert_close(driveops.gaussian_focal_loss(logits, targets), theirs)


def test_decoding():
    scores, codes = torch.randperm(2 * 180 * 180).view(1, 2, 180, 180) / 1e5, torch.randn(1, 10, 180, 180)
    coder = CenterPointBBoxCoder(heatmap.POINT_RANGE, 8, heatmap.VOXEL_SIZE, [-99] * 3 + [99] * 3, max_num=50)
    offset, z, sizes, sin, cos, velocity = codes.split([2, 1, 3, 1, 1, 2], dim=1)
    (theirs,) = coder.decode(scores, sin, cos, z, sizes.exp(), velocity, offset)
    found = driveops.decode_heatmap(scores, codes, heatmap.POINT_RANGE, 50, kernel_size=1)
    assert_close([each[0] for each in found], [theirs["bboxes"], theirs["scores"], theirs["labels"].long()])
