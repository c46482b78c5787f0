"""The patches of mx_driving's Sparse4D example, on the first mmcv: a ResNet trains under DDP until the brake."""

import atexit
import logging
import runpy
import sys

import torch
from mmcv.parallel import MMDistributedDataParallel, _functions
from mmcv.runner import EpochBasedRunner
from mmdet.models.backbones import ResNet
from mx_driving import patcher

patcher.Patcher().skip_import("torch_npu")
patcher.configure_patcher_logging(on_fail="exception")
builder = runpy.run_path("patch.py")["generate_patcher_builder"]()
_functions._get_stream = lambda device: device  # There may be no GPU to have a stream.
losses = []


class Model(ResNet):
    def train_step(self, images, optimizer):
        losses.append(self(images)[-1].mean())
        return {"loss": losses[-1]}


with builder.with_profiling(sys.argv[1], skip_first=0).brake_at(4).build():
    assert _functions._get_stream(1) == torch.device("cuda", 1)
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=0, world_size=1)
    images = torch.randn(2, 3, 32, 32)
    model = Model(18, base_channels=4, stem_channels=4)
    assert MMDistributedDataParallel(model)(images)[-1].isfinite().all()
    runner = EpochBasedRunner(model, work_dir=sys.argv[1], logger=logging.getLogger(), max_epochs=9)
    atexit.register(lambda: print(f"{len(losses)} steps"))
    runner.run([[images] * 3], [("train", 1)])
sys.exit("the brake did not work")
