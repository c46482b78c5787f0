"""A script in the manner of mx_driving's examples. It runs in a process of its own, since patches stay."""

import atexit
import sys

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner
from mx_driving import patcher as patching
from torch import rand, randn

from tests.support import assert_close

folder = sys.argv[1]
patching.ensure_mmcv_version("2.0.1")

from mmcv import ops  # noqa: E402
from mmdet.models.backbones import ResNet  # noqa: E402
from mmdet3d.evaluation import metrics  # noqa: E402
from mmdet3d.structures import LiDARInstance3DBoxes  # noqa: E402


def results():
    """Each output, and the gradients of its input."""
    torch.manual_seed(0)
    x = randn(2, 4, 32, 32, requires_grad=True)
    small = {"in_channels": 4, "base_channels": 4, "stem_channels": 4, "num_stages": 2, "out_indices": [1]}
    networks = [ResNet(depth, **small, strides=[1, 2], dilations=[1, 1]) for depth in (18, 50)]
    layers = [kind(4, 4, 3, padding=1, bias=False) for kind in (ops.DeformConv2dPack, ops.ModulatedDeformConv2dPack)]
    levels = (torch.tensor([[4, 4]]), torch.tensor([0]), rand(2, 3, 4, 1, 2, 2), rand(2, 3, 4, 1, 2), 64)
    attention = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(x.view(2, 16, 4, -1), *levels)
    cells = torch.tensor([[0, 1, 1, 0], [0, 1, 1, 1]]).int()
    sparse = ops.SparseSequential(ops.SubMConv3d(4, 4, 3))(ops.SparseConvTensor(x[:, :, 0, 0], cells, [3] * 3, 1))
    outputs = [*[network(x)[0] for network in networks], *[layer(x) for layer in layers], attention, sparse.features]
    grid = (rand(50, 4), [0.5, 0.25, 0.125], [0, 0, 0, 1, 1, 1])
    voxels = [*ops.voxelization(*grid, 3, 20), ops.voxelization(*grid, -1, -1)]
    return [*outputs, *[torch.autograd.grad(each.sin().sum(), x)[0] for each in outputs], *voxels], networks[0]


expected, _ = results()
patching.configure_patcher_logging(on_fail="exception")
patching.default_patcher.skip_import("torch_scatter").add(patching.Voxelization, patching.TorchScatter)
patching.default_patcher.with_profiling(folder, level=1, skip_first=0).brake_at(5).apply()
found, network = results()
assert_close(found, expected)
assert sys.modules["torch_scatter"].scatter_sum(torch.ones(3), torch.tensor([1, 1, 0])).tolist() == [1, 2]

image = randn(1, 4, 16, 16)
(exact,) = network(image)
with patching.PatcherBuilder().add_module_patch("mmdet", patching.Patch(patching.resnet_fp16)).build():
    (rounded,) = network(image)
assert not torch.equal(rounded, exact)
assert_close(rounded, exact, 0.01)

metrics.output_to_nusc_box = metrics.nuscenes_metric.output_to_nusc_box  # Only some forks export it.
patching.NuScenesMetric.apply_all()
boxes = LiDARInstance3DBoxes(torch.tensor([[0, 0, 0, 2, 5, 1, -torch.pi, 0, 0]]), box_dim=9)
((box,), _) = metrics.output_to_nusc_box({"bboxes_3d": boxes, "scores_3d": rand(1), "labels_3d": torch.zeros(1)})
assert_close(torch.tensor(box.corners().max(axis=1)).float(), torch.tensor([1, 2.5, 1]))


class Model(BaseModel):
    steps = 0

    def forward(self, inputs, mode):
        Model.steps += 1
        return {"loss": self.network(inputs)[0].mean()}


patching.RegistryPatch("mmengine.registry.MODELS", Model).apply()
loader = torch.utils.data.DataLoader([{"inputs": image[0]}] * 3)
schedule = {"train_cfg": {"by_epoch": True, "max_epochs": 9}, "optim_wrapper": {"optimizer": {"type": "SGD", "lr": 0}}}
runner = Runner({"type": "Model"}, folder, loader, **schedule, log_level="ERROR", default_hooks={"checkpoint": None})
runner.model.network = network
atexit.register(lambda: print(f"{Model.steps} steps"))
runner.train()
sys.exit("the brake did not work")
