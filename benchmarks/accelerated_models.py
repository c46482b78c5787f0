"""Whole-model speed-ups from `driveops.accelerate`, with random weights and the default configurations."""

import copy

import torch
import transformers

import driveops
from driveops.bench.timing import interleave


def deformable_detr():
    backbone = transformers.ResNetConfig(out_indices=[2, 3, 4])
    return transformers.DeformableDetrModel(transformers.DeformableDetrConfig(backbone_config=backbone))


MODELS = {
    "Deformable DETR": (deformable_detr, (1, 3, 384, 512)),
    "RT-DETR": (lambda: transformers.RTDetrModel(transformers.RTDetrConfig()), (1, 3, 384, 512)),
}


def infer(model, x):
    with torch.no_grad():
        model(x)


def train(model, x):
    output = model(x)
    model.zero_grad()
    output.last_hidden_state.square().mean().backward()


for name, (make, shape) in MODELS.items():
    plain, x = make().eval(), torch.randn(shape)
    driveops.accelerate(ours := copy.deepcopy(plain))
    for step in (infer, train):
        calls = {"plain": lambda: step(plain, x), "ours": lambda: step(ours, x)}  # noqa: B023
        for call in calls.values():
            call()
        before, after = (each.milliseconds for each in interleave(calls, x.device, 0, rounds=5).values())
        print(f"{name} {shape} {step.__name__}: {before:,.0f} ms to {after:,.0f} ms, {before / after:.2f}×", flush=True)
