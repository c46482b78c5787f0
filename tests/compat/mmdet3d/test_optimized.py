import pytest
import torch
from mmcv import ops
from torch import nn

from driveops import optimize_for_inference
from tests.compat.inference.support import Wired, checked, count_norms, residual, with_statistics
from tests.compat.mmdet3d.detectors import CONFIGS, batch, build
from tests.support import assert_close


def features_and_scores(model, name):
    """What the last module before the heads gives, and the final scores."""
    last = next(getattr(model, each) for each in ("pts_neck", "neck", "backbone") if hasattr(model, each))
    seen = []
    torch.manual_seed(0)
    with last.register_forward_hook(lambda module, inputs, output: seen.append(output)), torch.no_grad():
        (result,) = model.test_step(batch(name))
    features = [each for each in torch.utils._pytree.tree_leaves(seen) if each is not None]
    return features, result.pred_instances_3d.scores_3d.sort(descending=True).values[:5]


def assert_gives_the_same(name):
    model = with_statistics(build(name))
    optimized = optimize_for_inference(model, lambda each: each.test_step(batch(name)))
    for actual, expected in zip(features_and_scores(optimized, name), features_and_scores(model, name), strict=True):
        assert_close(actual, expected, tolerance=1e-4)  # Up to a hundred layers.
    return optimized


@pytest.mark.parametrize("name", ["PointPillars", "SECOND"])
def test_from_the_canvas_to_the_heads(name, real_data):
    optimized = assert_gives_the_same(name)
    report = optimized.optimizations
    assert count_norms(optimized) == 0
    assert report["middle_encoder"] == "canvas written channels-last"
    assert [each for each in report if "contiguous" in report[each] and not each.startswith("bbox_head")] == []


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in ("PointPillars", "SECOND")])
def test_each_other_detector(name, real_data):
    assert any("folded" in each for each in assert_gives_the_same(name).optimizations.values())


@pytest.mark.parametrize("kind", [ops.DeformConv2dPack, ops.ModulatedDeformConv2dPack])
def test_deformable_layers(kind):
    model = Wired(residual)
    model.conv2 = kind(4, 4, 3, padding=1, deform_groups=2)
    nn.init.normal_(model.conv2.conv_offset.weight, std=0.2)
    optimized = checked(model, torch.randn(2, 4, 5, 6))
    assert count_norms(optimized) == 0
    optimized.load_state_dict(with_statistics(model, seed=1).state_dict())
    x = torch.randn(1, 4, 2, 2)
    assert_close(optimized(x), model(x))


def test_mmengine_loads_an_original_checkpoint():
    from mmengine.runner.checkpoint import load_state_dict

    model = Wired(residual)
    x = torch.randn(1, 4, 5, 5)
    optimized = checked(nn.Sequential(model), x)
    load_state_dict(optimized, with_statistics(nn.Sequential(model), seed=1).state_dict(), strict=True)
    assert_close(optimized(x), model(x))
