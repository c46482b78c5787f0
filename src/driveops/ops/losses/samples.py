from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.losses.focal import gaussian_focal_loss, sigmoid_focal_loss


def rows(count: int, classes: int = 3, weighted: bool = False, **rest: Any) -> Arguments:
    weight = {"weight": torch.rand(classes) + 0.5} if weighted else {}
    target = torch.randint(-1, classes + 1, (count,))
    return {"input": 3 * torch.randn(count, classes), "target": target, "gamma": 2.0, "alpha": 0.25, **weight, **rest}


def heatmap(*shape: int, **rest: Any) -> Arguments:
    """About one cell in six is a peak."""
    target = (1.2 * torch.rand(shape)).clamp(max=1)
    return {"input": 3 * torch.randn(shape), "target": target, **rest}


SIGMOID_FOCAL_LOSS = Samples(
    sigmoid_focal_loss,
    small=lambda size: rows(2 * size + 1, weighted=True),
    cases={
        "mean": lambda: rows(301, 10),
        "weighted, each": lambda: rows(3, 1030, weighted=True, gamma=1.5, reduction="none"),
    },
    differentiable=("input",),
)
GAUSSIAN_FOCAL_LOSS = Samples(
    gaussian_focal_loss,
    small=lambda size: heatmap(2, 3, size + 1),
    cases={
        "mean": lambda: heatmap(2, 3, 17, 23),
        "other exponents, each": lambda: heatmap(5, 7, alpha=0.5, beta=2.5, reduction="none"),
    },
    differentiable=("input",),
    coordinates=("target",),
)
SAMPLES = [SIGMOID_FOCAL_LOSS, GAUSSIAN_FOCAL_LOSS]
