import torch
from torch import Tensor

from driveops.ops.pooling.plan import pooled


def max_pool2d(x: Tensor) -> Tensor:
    if x.numel() == 0:  # torch refuses an empty axis other than the batch.
        return x[:, :, : pooled(x.shape[2]), : pooled(x.shape[3])]
    return torch.nn.functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)
