import dataclasses

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.add_relu.op import add_relu


def pair(x_shape: tuple[int, ...], y_shape: tuple[int, ...] | None = None) -> Arguments:
    return {"x": torch.randn(x_shape), "y": torch.randn(x_shape if y_shape is None else y_shape)}


ADD_RELU = Samples(
    add_relu,
    small=lambda size: pair((size, 5)),
    cases={
        "same shape": lambda: pair((3, 5, 7, 9)),
        "bias": lambda: pair((2, 19, 5, 7), (19, 1, 1)),
        "row": lambda: pair((300, 21), (21,)),
        "both broadcast": lambda: pair((3, 1, 40), (1, 7, 1)),
        "scalar": lambda: pair((3, 1500), ()),
    },
    differentiable=("x", "y"),
)
# Under autocast, a branch in a half type meets a residual in f32.
WITH_F32_RESIDUAL = dataclasses.replace(ADD_RELU, cases={"same shape": lambda: pair((3, 5))}, coordinates=("y",))
SAMPLES = [ADD_RELU, WITH_F32_RESIDUAL]
