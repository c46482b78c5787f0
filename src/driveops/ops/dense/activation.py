from torch import Tensor
from torch.nn import functional

from driveops.core import checks


def bias_leaky_relu(x: Tensor, bias: Tensor, negative_slope: float, scale: float) -> Tensor:
    """``leaky_relu(x + bias) · scale``, of (N, C, …) and (C,)."""
    checks.shape("bias", bias, tuple(x.shape[1:2]), "(C,)")
    by_channel = bias.to(x.dtype).view(-1, *[1] * (x.dim() - 2))
    return functional.leaky_relu(x + by_channel, negative_slope) * scale
