"""A test step and a training step of a model from a shipped config, with random weights."""

from pathlib import Path

import numpy as np
import torch
from mmengine import Config, init_default_scope
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS


def configs_of(package):
    return Path(package.__file__).parent / ".mim/configs"


def build_model(package, config, changes=None):
    """`changes` are to the model's settings, with dotted keys."""
    settings = Config.fromfile(configs_of(package) / f"{config}.py")
    settings.merge_from_dict({f"model.{key}": value for key, value in (changes or {}).items()})
    settings.model.pop("pretrained", None)  # The nuImages configs still have it, and mmdetection 3 refuses it.
    init_default_scope(settings.default_scope)
    torch.manual_seed(0)
    np.random.seed(0)
    return MODELS.build(settings.model)


def assert_tests_and_trains(model, make_batch):
    model.eval()  # ImVoteNet's returns nothing.
    with torch.no_grad():
        (result,) = model.test_step(make_batch())
    assert all(each.isfinite().all() for each in _predictions(result))

    model.train()
    first = next(parameter for parameter in model.parameters() if parameter.requires_grad)
    before = first.detach().clone()
    losses = model.train_step(make_batch(), OptimWrapper(torch.optim.SGD(model.parameters(), lr=1e-3)))
    assert losses["loss"].isfinite()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert not torch.equal(first, before)


def _predictions(result):
    if "pts_seg_logits" in result:
        return [result.pts_seg_logits.pts_seg_logits]
    if "pred_instances_3d" in result:
        return [result.pred_instances_3d.bboxes_3d.tensor, result.pred_instances_3d.scores_3d]
    return [result.pred_instances.bboxes, result.pred_instances.scores]
