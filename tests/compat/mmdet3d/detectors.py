"""mmdetection3d's detectors from their shipped configs, with random weights, and a frame for each."""

import mmdet3d
import numpy as np
import torch
from mmdet3d.structures import CameraInstance3DBoxes, DepthInstance3DBoxes, Det3DDataSample, LiDARInstance3DBoxes
from mmengine.structures import InstanceData

from driveops import points_in_boxes
from driveops.bench import scene
from driveops.data.frame import box_corners
from tests.compat.mmdet3d.steps import build_model
from tests.support import threads

CONFIGS = {
    "PointPillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class",
    "SECOND": "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class",
    "dynamic PointPillars": "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car",
    "dynamic SECOND": "dynamic_voxelization/second_dv_secfpn_8xb6-80e_kitti-3d-car",
    "CenterPoint pillar": "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d",
    "CenterPoint voxel": "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d",
    "CenterPoint DCN": "centerpoint/centerpoint_pillar02_second_secfpn_head-dcn_8xb4-cyclic-20e_nus-3d",
    "Part-A2": "parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class",
    "PV-RCNN": "pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class",
    "PointRCNN": "point_rcnn/point-rcnn_8xb2_kitti-3d-3class",
    "3DSSD": "3dssd/3dssd_4xb4_kitti-3d-car",
    "VoteNet": "votenet/votenet_8xb16_sunrgbd-3d",
    "FCOS3D": "fcos3d/fcos3d_r101-caffe-dcn_fpn_head-gn_8xb2-1x_nus-mono3d",
}


def build(name):
    return build_model(mmdet3d, CONFIGS[name])


def sparse_layers(model):
    """Of either library."""
    return [module for module in model.modules() if hasattr(module, "indice_key") and hasattr(module, "weight")]


@threads(1)  # The last bits of torch's own layers follow the count, and a deep gradient magnifies them.
def outputs_of(name, model):
    """Tensors by name: the predictions, and if it has sparse layers, what those give in training and the losses.

    With random weights few boxes may pass the score threshold, so the predictions alone would show little.
    """
    _seed()
    with torch.no_grad():
        (result,) = model.eval().test_step(batch(name))
    found = result.pred_instances_3d
    outputs = {"boxes": found.bboxes_3d.tensor, "scores": found.scores_3d, "labels": found.labels_3d}
    layers = sparse_layers(model)
    if not layers:
        return outputs

    def note(layer, inputs, output):
        number = layers.index(layer)
        outputs[f"cells {number}"] = output.indices.clone()
        outputs[f"features {number}"] = output.features.detach().sum(dim=1)

    for layer in layers:
        layer.register_forward_hook(note)
    _seed()
    loss, losses = model.parse_losses(model.train()(**model.data_preprocessor(batch(name), True), mode="loss"))
    first_norm = next(module for module in model.modules() if isinstance(module, torch.nn.BatchNorm1d))
    (outputs["gradient"],) = torch.autograd.grad(loss, first_norm.weight)
    return outputs | {key: value.detach() for key, value in losses.items()}


def _seed():
    torch.manual_seed(0)
    np.random.seed(0)


def batch(name):
    """One frame, as a data loader would give it. Every box is of the first class."""
    frame = scene.frame("nuscenes" if CONFIGS[name].count("_nus-") else "kitti")
    if name == "FCOS3D":
        return _picture(frame)
    points, boxes, kind = frame.points, frame.boxes, LiDARInstance3DBoxes
    if name.startswith("CenterPoint"):  # With velocities.
        points, boxes = (
            torch.nn.functional.pad(points, (0, 5 - points.shape[1])),
            torch.nn.functional.pad(boxes, (0, 2)),
        )
    if name in ("PointRCNN", "3DSSD"):
        points = points[:16_384]
    if name == "VoteNet":  # It is for rooms, so the street is shrunk to the size of one.
        points, boxes, kind = points / 8, boxes / torch.tensor([8] * 6 + [1]), DepthInstance3DBoxes
    sample = Det3DDataSample(metainfo={"box_type_3d": kind})
    labelled = kind(boxes, box_dim=boxes.shape[1], origin=(0.5, 0.5, 0.5))
    sample.gt_instances_3d = InstanceData(bboxes_3d=labelled, labels_3d=torch.zeros(len(boxes), dtype=torch.long))
    sample.gt_pts_seg = mmdet3d.structures.PointData()
    assert (points_in_boxes(points, boxes[:, :7]) >= 0).any()
    return {"inputs": {"points": [points.clone()]}, "data_samples": [sample]}


def _picture(frame):
    """The first camera at a quarter of its size."""
    camera = frame.cameras[0]
    image, intrinsics = camera.image[:, ::4, ::4], camera.intrinsics * torch.tensor([[0.25], [0.25], [1]])
    size, corners = torch.tensor(image.shape[:0:-1]), camera.project(box_corners(frame.boxes))
    seen = ((corners > 0) & (corners < 1)).flatten(1).all(dim=1)
    boxes, corners = frame.boxes[seen], corners[seen] * size
    centres = boxes[:, :3] @ camera.lidar_to_camera[:3, :3].T + camera.lidar_to_camera[:3, 3]
    in_camera = torch.cat((centres, boxes[:, [3, 5, 4]], -boxes[:, 6:], torch.zeros(len(boxes), 2)), dim=1)
    labels = torch.zeros(len(boxes), dtype=torch.long)
    about = {"box_type_3d": CameraInstance3DBoxes, "cam2img": intrinsics.tolist(), "scale_factor": (1.0, 1.0)}
    sample = Det3DDataSample(metainfo=about)
    sample.gt_instances = InstanceData(
        bboxes=torch.cat((corners.amin(dim=1), corners.amax(dim=1)), dim=1), labels=labels
    )
    sample.gt_instances_3d = InstanceData(
        bboxes_3d=CameraInstance3DBoxes(in_camera, box_dim=9, origin=(0.5, 0.5, 0.5)),
        labels_3d=labels,
        attr_labels=labels,
        centers_2d=camera.project(boxes[:, :3]) * size,
        depths=centres[:, 2],
    )
    return {"inputs": {"img": [image.contiguous()]}, "data_samples": [sample]}
