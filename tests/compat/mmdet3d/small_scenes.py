"""Batches of one made-up scene, in the forms that the data loaders of mmdetection3d and mmdetection give.

Two boxes of the first class stand on a floor, in front of a camera at the origin that sees noise.
"""

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmdet3d.structures import (
    CameraInstance3DBoxes,
    DepthInstance3DBoxes,
    Det3DDataSample,
    LiDARInstance3DBoxes,
    PointData,
)
from mmengine.structures import InstanceData

from driveops.data.frame import box_corners, box_points

HEIGHT, WIDTH = 96, 128
CARS = torch.tensor([[10, 2, -0.9, 3.9, 1.6, 1.6, 0.1], [14, -3, -0.9, 4.4, 1.8, 1.6, 1.5]])
FURNITURE = torch.tensor([[0.5, 2.5, -0.4, 1, 0.8, 0.9, 0], [-0.8, 3.2, -0.4, 0.7, 1.2, 0.9, 0]])
INTRINSICS = torch.tensor([[128.0, 0, WIDTH / 2, 0], [0, 128, HEIGHT / 2, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
STREET_TO_CAMERA = torch.tensor([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
ROOM_TO_CAMERA = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
LABELS = torch.zeros(2, dtype=torch.long)
_POINTS_PER_SURFACE = 1024


def street(velocities=False):
    """A scan and a picture."""
    boxes = torch.nn.functional.pad(CARS, (0, 2)) if velocities else CARS
    sample = _sample(LiDARInstance3DBoxes, boxes)
    sample.set_metainfo({"lidar2img": (INTRINSICS @ STREET_TO_CAMERA).numpy()})
    return _batch(sample, points=_scan(CARS, columns=4), img=_noise())


def street_from_two_cameras():
    sample = _sample(LiDARInstance3DBoxes, CARS)
    backwards = STREET_TO_CAMERA * torch.tensor([-1, -1, 1, 1])
    cameras = {"lidar2cam": [STREET_TO_CAMERA.numpy(), backwards.numpy()], "ori_cam2img": [INTRINSICS.numpy()] * 2}
    sample.set_metainfo({"num_views": 2, "num_ref_frames": -1, "scale_factor": [1.0, 1.0], **cameras})
    return _batch(sample, img=torch.stack((_noise(), _noise())))


def street_from_one_camera():
    """The boxes are in the camera's frame."""
    centres = CARS[:, :3] @ STREET_TO_CAMERA[:3, :3].T
    boxes = torch.cat((centres, CARS[:, [3, 5, 4]], -CARS[:, 6:] - torch.pi / 2), dim=1)
    sample = _sample(CameraInstance3DBoxes, boxes)
    to_heat_map = np.diag([0.25, 0.25, 1])
    sample.set_metainfo({"cam2img": INTRINSICS.tolist(), "trans_mat": to_heat_map, "affine_aug": False})
    sample.gt_instances = InstanceData(bboxes=_outlines(), labels=LABELS)
    sample.gt_instances_3d.centers_2d = _project(CARS[:, :3])
    sample.gt_instances_3d.depths = centres[:, 2]
    return _batch(sample, img=_noise())


def room(columns=4, floor_class=1):
    sample = _sample(DepthInstance3DBoxes, FURNITURE, floor_class)
    sample.set_metainfo({"depth2img": (INTRINSICS @ ROOM_TO_CAMERA)[:3, :3].numpy()})
    return _batch(sample, points=_scan(FURNITURE, columns), img=_noise())


def photograph():
    """For mmdetection's models, with masks."""
    boxes = _outlines()
    masks = np.zeros((len(boxes), HEIGHT, WIDTH), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.int().tolist(), strict=True):
        mask[top + 2 : bottom - 2, left + 2 : right - 2] = 1
    sample = DetDataSample(metainfo=_about_the_picture() | {"border": (0, HEIGHT, 0, WIDTH)})
    sample.gt_instances = InstanceData(bboxes=boxes, labels=LABELS, masks=BitmapMasks(masks, HEIGHT, WIDTH))
    return {"inputs": [_noise()], "data_samples": [sample]}


def _batch(sample, **inputs):
    return {"inputs": {name: [each] for name, each in inputs.items()}, "data_samples": [sample]}


def _sample(kind, boxes, floor_class=1):
    sample = Det3DDataSample(metainfo=_about_the_picture() | {"box_type_3d": kind})
    labelled = kind(boxes, box_dim=boxes.shape[1], origin=(0.5, 0.5, 0.5))
    sample.gt_instances_3d = InstanceData(bboxes_3d=labelled, labels_3d=LABELS)
    surfaces = torch.arange(3).repeat_interleave(_POINTS_PER_SURFACE)
    classes = torch.where(surfaces < 2, 0, floor_class)
    sample.gt_pts_seg = PointData(pts_semantic_mask=classes, pts_instance_mask=surfaces)
    return sample


def _about_the_picture():
    return {"img_shape": (HEIGHT, WIDTH), "ori_shape": (HEIGHT, WIDTH), "scale_factor": (1.0, 1.0)}


def _scan(boxes, columns):
    """Points just within the faces of each box, and then on the floor. The further columns are noise."""
    places = torch.rand(len(boxes), _POINTS_PER_SURFACE, 3) - 0.5
    on_faces = box_points(boxes, 0.49 * places / places.abs().amax(dim=2, keepdim=True)).flatten(0, 1)
    low, high = on_faces.aminmax(dim=0)
    floor = low + (high - low) * torch.rand(_POINTS_PER_SURFACE, 3) * torch.tensor([1, 1, 0])
    points = torch.cat((on_faces, floor - torch.tensor([0, 0, 0.05])))
    return torch.cat((points, torch.rand(len(points), columns - 3)), dim=1)


def _noise():
    return torch.randint(256, (3, HEIGHT, WIDTH), dtype=torch.uint8)


def _project(points):
    seen = points @ (INTRINSICS @ STREET_TO_CAMERA)[:3, :3].T
    return seen[..., :2] / seen[..., 2:]


def _outlines():
    """The cars' boxes in the picture."""
    return torch.cat(_project(box_corners(CARS)).aminmax(dim=1), dim=1)
