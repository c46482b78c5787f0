from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def dense_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    relu: bool,
) -> Tensor:
    if transposed:
        output = functional.conv_transpose2d(input, weight, bias, tuple(stride))
    else:
        output = functional.conv2d(input, weight, bias, tuple(stride), tuple(padding), tuple(dilation))
    output = output if residual is None else output + residual
    return output.relu() if relu else output
