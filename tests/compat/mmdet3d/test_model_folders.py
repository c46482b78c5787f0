"""One config from each of mmdetection3d's model folders that `detectors` and `on_spconv` leave."""

from functools import partial

import mmdet3d
import pytest

from tests.compat.mmdet3d import detectors, on_spconv, small_scenes
from tests.compat.mmdet3d.small_scenes import room, street
from tests.compat.mmdet3d.steps import assert_tests_and_trains, build_model, configs_of

NOT_RUN = {
    "fcaf3d": "needs MinkowskiEngine",
    "monoflex": "has no config",
    "spvcnn": "needs torchsparse",
}

_street_with_velocities = partial(street, velocities=True)
_coloured_room = partial(room, columns=9)
_scannet_room = partial(room, floor_class=18)  # The class after the last is the background.
SCENES = {
    "benchmark/hv_second_secfpn_4x8_80e_pcdet_kitti-3d-3class": street,
    "cylinder3d/cylinder3d_4xb4-3x_semantickitti": street,
    "dgcnn/dgcnn_4xb32-cosine-100e_s3dis-seg_test-area5": _coloured_room,
    "free_anchor/pointpillars_hv_regnet-400mf_fpn_head-free-anchor_sbn-all_8xb4-2x_nus-3d": _street_with_velocities,
    "groupfree3d/groupfree3d_head-L6-O256_4xb8_scannet-seg": partial(_scannet_room, columns=3),
    "h3dnet/h3dnet_8xb3_scannet-seg": _scannet_room,
    "imvotenet/imvotenet_stage2_8xb16_sunrgbd-3d": room,
    "imvoxelnet/imvoxelnet_2xb4_sunrgbd-3d-10class": room,
    "mvfcos3d/multiview-fcos3d_r101-dcn_8xb2_waymoD5-3d-3class": small_scenes.street_from_two_cameras,
    "mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class": street,
    "nuimages/mask-rcnn_r50_fpn_1x_nuim": small_scenes.photograph,
    "paconv/paconv_ssg-cuda_8xb8-cosine-200e_s3dis-seg": _coloured_room,
    "pgd/pgd_r101-caffe_fpn_head-gn_4xb3-4x_kitti-mono3d": small_scenes.street_from_one_camera,
    "pointnet2/pointnet2_msg_2xb16-cosine-80e_s3dis-seg": _coloured_room,
    "regnet/pointpillars_hv_regnet-400mf_secfpn_sbn-all_8xb4-2x_nus-3d": _street_with_velocities,
    "sassd/sassd_8xb6-80e_kitti-3d-3class": street,
    "smoke/smoke_dla34_dlaneck_gn-all_4xb8-6x_kitti-mono3d": small_scenes.street_from_one_camera,
    "ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d": _street_with_velocities,
}
# To save time: coarser dense grids, fewer proposals, and a room in one piece. nuImages names no preprocessor.
CHANGES = {
    "dgcnn": {"test_cfg.mode": "whole"},
    "imvoxelnet": {"n_voxels": [16, 16, 8]},
    "mvfcos3d": {"voxel_size": [2.5, 2.5, 0.5]},
    "nuimages": {
        "train_cfg.rcnn.sampler.num": 32,
        "test_cfg.rpn.max_per_img": 32,
        "data_preprocessor.type": "mmdet.DetDataPreprocessor",
    },
    "paconv": {"test_cfg.mode": "whole"},
    "pointnet2": {"test_cfg.mode": "whole"},
}


def folder_of(config):
    return config.partition("/")[0]


def test_each_folder_is_run_or_has_its_reason():
    folders = {each.name for each in configs_of(mmdet3d).iterdir() if each.is_dir() and each.name[0] != "_"}
    run = set(map(folder_of, [*SCENES, *detectors.CONFIGS.values(), on_spconv.MINKUNET]))
    assert folders - run == NOT_RUN.keys()
    assert run <= folders


@pytest.mark.parametrize("config", SCENES, ids=folder_of)
def test_a_test_step_and_a_training_step(config):
    assert_tests_and_trains(build_model(mmdet3d, config, CHANGES.get(folder_of(config))), SCENES[config])
