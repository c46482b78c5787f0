"""What the shipped configs ask of mmcv's extension beyond mmdetection3d's detectors, and a model for each."""

import ast
import inspect
import re
from pathlib import Path

import mmcv._ext
import mmdet
import mmdet3d
import pytest
from mmcv import ops
from mmengine.registry import MODELS
from torch import distributed

from driveops.compat.mmcv.unsupplied import UNSUPPLIED
from tests.compat.mmdet3d.small_scenes import photograph
from tests.compat.mmdet3d.steps import assert_tests_and_trains, build_model, configs_of

SYNC_BN = "forward_mean forward_var forward_output backward_param backward_data"
REACHED = {
    "carafe/mask-rcnn_r50_fpn-carafe_1x_coco": ["carafe_forward", "carafe_backward"],
    "cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco": ["softnms"],  # Its corner pooling is plain PyTorch.
    "dcn/faster-rcnn_r50_fpn_dpool_1x_coco": ["deform_roi_pool_forward", "deform_roi_pool_backward"],
    "dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco": ["deform_roi_pool_forward", "deform_roi_pool_backward"],
    "faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco": ["softnms", "roi_pool_forward", "roi_pool_backward"],
    "guided_anchoring/ga-retinanet_r50_fpn_1x_coco": ["masked_im2col_forward", "masked_col2im_forward"],
    "pisa/faster-rcnn_r50_fpn_pisa_1x_coco": ["nms_match"],
    "strong_baselines/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_lsj-100e_coco": [
        f"sync_bn_{step}" for step in SYNC_BN.split()
    ],
}

# Random weights give low scores, and fewer proposals save time.
_FEW_PROPOSALS = {"train_cfg.rcnn.sampler.num": 32, "test_cfg.rpn.max_per_img": 16, "test_cfg.rcnn.score_thr": 0.01}
CHANGES = {
    "carafe": _FEW_PROPOSALS,
    "cornernet": {
        "backbone.stage_channels": [256, 16, 16, 16, 16, 16],
        "backbone.downsample_times": 3,
        "bbox_head.num_classes": 1,
    },
    "dcn": _FEW_PROPOSALS,
    "dcnv2": _FEW_PROPOSALS,
    # No shipped config takes RoIPool, which mmdetection's API still knows.
    "faster_rcnn": _FEW_PROPOSALS
    | {"roi_head.bbox_roi_extractor.roi_layer": {"_delete_": True, "type": "RoIPool", "output_size": 7}},
    "guided_anchoring": {},
    "pisa": _FEW_PROPOSALS | {"train_cfg.rcnn.sampler.score_thr": 0.01},
    # torch's own SyncBN needs a GPU, and the batch would be padded to 1024 × 1024.
    "strong_baselines": _FEW_PROPOSALS
    | {"backbone.norm_cfg.type": "BN", "neck.norm_cfg.type": "BN", "data_preprocessor.batch_augments": None},
}


@pytest.fixture
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("config", REACHED, ids=lambda config: config.partition("/")[0])
def test_a_test_step_and_a_training_step(config, one_rank, monkeypatch):
    called = set()

    def noting(name, entry_point):
        def call(*arguments, **named):
            called.add(name)
            return entry_point(*arguments, **named)

        return call

    for name in REACHED[config]:
        monkeypatch.setattr(mmcv._ext, name, noting(name, getattr(mmcv._ext, name)))
    assert_tests_and_trains(build_model(mmdet, config, CHANGES[config.partition("/")[0]]), photograph)
    assert called == set(REACHED[config])


def used_objects(package):
    """What its code imports from `mmcv.ops`, and what its configs name there or in the registry."""
    for path in Path(package.__file__).parent.rglob("*.py"):
        text = path.read_text()
        for module, names in re.findall(r"from (mmcv\.ops\S*) import (\([^)]*\)|.*)", text):
            for name in re.findall(r"(?:^\(?|,)\s*(\w+)", names):
                yield getattr(__import__(module, fromlist=[name]), name)
        if path.is_relative_to(configs_of(package)):
            for name in re.findall(r"type='(\w+)'", text):
                yield getattr(ops, name, None) or MODELS.module_dict.get(name)


def test_nothing_that_the_configs_reach_raises():
    """It goes by whole modules of `mmcv.ops`, so it also finds some entry points that are only beside a used one."""
    modules = {
        inspect.getmodule(getattr(each, "__self__", each))
        for package in (mmdet, mmdet3d)
        for each in used_objects(package)
    }
    trees = [ast.parse(inspect.getsource(each)) for each in modules if each and each.__name__.startswith("mmcv.ops")]
    called = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert {"softnms", "sync_bn_forward_mean", "deform_roi_pool_forward"} <= called
    assert called & UNSUPPLIED <= {
        "carafe_naive_backward",
        "carafe_naive_forward",
        "nms_quadri",
        "softmax_focal_loss_backward",
        "softmax_focal_loss_forward",
    }
