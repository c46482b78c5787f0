"""Differences from compiled mmcv where it has CPU kernels, and whole-model times with each extension.

In the environment of `make test-compat`: ``python -m benchmarks.against_mmcv PATH_OF_MMCV_EXT_SO``.
"""
# ruff: noqa: E402

import importlib.util
import sys

import torch

import driveops

driveops.compat.install("mmcv", replace=True)

from mmcv import _ext as ours
from mmcv import ops
from mmengine.optim import OptimWrapper

from driveops.bench import scene
from driveops.bench.timing import interleave
from driveops.core.comparison import difference
from tests.compat.mmdet3d.detectors import batch, build

compiled = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_ext", sys.argv[1]))
compiled.__spec__.loader.exec_module(compiled)


def through(extension, call):
    def switched():
        for name, module in list(sys.modules.items()):
            is_wrapper = name.startswith("mmcv.ops.") or name.endswith("data_preprocessors.voxelize")
            if is_wrapper and hasattr(module, "ext_module"):
                module.ext_module = extension
        return call()

    return switched


def with_gradients(function, *inputs):
    output = function(*[each.requires_grad_() for each in inputs])
    return [output.detach(), *torch.autograd.grad(output, inputs, output.detach().sin())]


torch.manual_seed(0)
points = scene.sweeps(2)
scores = torch.rand(500)
cars = torch.rand(500, 5) * torch.tensor([30, 30, 4, 2, 6]) + 0.5
corners = torch.cat((cars[:, :2], cars[:, :2] + cars[:, 2:4]), dim=1)
kitti = scene.frame("kitti")
x, offset, mask, weight = (
    torch.randn(shape) for shape in ((2, 32, 20, 30), (2, 18, 20, 30), (2, 9, 20, 30), (16, 32, 3, 3))
)
CALLS = {
    "dynamic voxels": lambda: [ops.voxelization(points, *scene.NUSCENES_GRID, -1, -1)],
    "hard voxels": lambda: ops.voxelization(points, *scene.NUSCENES_GRID, 10, 20_000),
    "box_iou_rotated": lambda: [ops.box_iou_rotated(cars, cars.flip(0), mode) for mode in ("iou", "iof")],
    "nms_rotated": lambda: ops.nms_rotated(cars, scores, 0.2),
    "nms": lambda: [*ops.nms(corners, scores, 0.2), *ops.nms(corners, scores, 0.2, 1)],
    "points_in_boxes_cpu": lambda: [ops.points_in_boxes_cpu(kitti.points[None, :, :3], kitti.boxes[None])],
    "roi_align": lambda: with_gradients(lambda x: ops.roi_align(x, torch.nn.functional.pad(corners, (1, 0)), 3), x),
    "deform_conv2d": lambda: with_gradients(lambda *each: ops.deform_conv2d(*each, 1, 1), x, offset, weight),
    "modulated_deform_conv2d": lambda: with_gradients(
        lambda *each: ops.modulated_deform_conv2d(*each, None, 1, 1), x, offset, mask, weight
    ),
    "the same with larger offsets": lambda: with_gradients(
        lambda *each: ops.modulated_deform_conv2d(*each, None, 2, 1), x, offset, mask, weight
    ),
}
for name, call in CALLS.items():
    print(f"{name}: off by {difference(through(ours, call)(), through(compiled, call)()):.1e}", flush=True)

for name in ("PointPillars", "CenterPoint DCN", "FCOS3D"):
    model = build(name)
    optimiser = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0))
    steps = {
        "test": torch.no_grad()(lambda model=model, name=name: model.eval().test_step(batch(name))),
        "train": lambda model=model, name=name, optimiser=optimiser: model.train().train_step(batch(name), optimiser),
    }
    for kind, step in steps.items():
        calls = {"compiled": through(compiled, step), "ours": through(ours, step)}
        first = [call() for call in calls.values()]
        before, after = (each.milliseconds for each in interleave(calls, torch.device("cpu"), 0, rounds=2).values())
        losses = [f"loss {each['loss']:.5f}" for each in first if kind == "train"]
        print(f"{name} {kind}: {before:,.0f} ms to {after:,.0f} ms, {before / after:.2f}×", *losses, flush=True)
