import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driveops.bench.workload import Function, Peer, Workload, compiled, plain
from driveops.bench.workloads.heatmap import GRID_SIZE, POINT_RANGE, objects
from driveops.ops.heatmap import heatmap_targets
from driveops.ops.losses import gaussian_focal_loss, sigmoid_focal_loss


def _eager_gaussian(logits: Tensor, heat: Tensor) -> Tensor:
    """As detectors write it, with a clamp that keeps the logarithms finite."""
    heat = heat.detach()
    probability = logits.sigmoid().clamp(1e-4, 1 - 1e-4)
    is_peak = heat == 1
    positive = probability.log() * (1 - probability) ** 2 * is_peak
    negative = (1 - probability).log() * probability**2 * (1 - heat) ** 4
    return -(positive + negative).sum() / is_peak.sum().clamp(min=1)


def _torchvision(*_: Any) -> Function:
    from torchvision.ops import sigmoid_focal_loss as eager

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        classes = logits.shape[1]
        one_hot = functional.one_hot(labels, classes + 1)[:, :classes].to(logits.dtype)
        return eager(logits, one_hot, reduction="sum") / len(logits)

    return loss


def _heatmaps() -> tuple[Tensor, Tensor]:
    heat = heatmap_targets(*objects(), 10, GRID_SIZE, POINT_RANGE).heatmap
    return torch.randn_like(heat) - 3, heat


def _rows(count: int, classes: int) -> tuple[Tensor, Tensor]:
    """One row in twenty is an object."""
    labels = torch.randint(classes, (count,)).where(torch.rand(count) < 0.05, classes)
    return torch.randn(count, classes) - 3, labels


WORKLOADS = [
    Workload(
        gaussian_focal_loss,
        "CenterPoint, 4×10×180×180",
        _heatmaps,
        (plain("eager", _eager_gaussian), compiled(_eager_gaussian)),
        headline=True,
        coordinates=(1,),
    ),
    *[
        Workload(sigmoid_focal_loss, case, functools.partial(_rows, *shape), (Peer("torchvision", _torchvision),))
        for case, shape in (("Sparse4D, 5400 × 10", (5400, 10)), ("PointPillars, 321,408 × 3", (321_408, 3)))
    ],
]
