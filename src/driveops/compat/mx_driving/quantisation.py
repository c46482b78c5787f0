from torch import Tensor

from driveops.compat.shared.outputs import fill
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.dense.quantisation import fake_quantise


def npu_fake_tensor_quant(
    inputs: Tensor, amax: Tensor, num_bits: int = 8, is_unsigned: bool = False, narrow_range: bool = True
) -> Tensor:
    return fake_quantise(inputs, amax, None, num_bits, is_unsigned, narrow_range)


@outside_graphs
def npu_fake_tensor_quant_inplace(
    inputs: Tensor, amax: Tensor, num_bits: int = 8, is_unsigned: bool = False, narrow_range: bool = True
) -> Tensor:
    """It records no gradient, so `inputs` may be a parameter."""
    values = fake_quantise(inputs, amax, None, num_bits, is_unsigned, narrow_range)
    fill(inputs=(inputs.detach(), values))
    return inputs


def npu_fake_tensor_quant_with_axis(
    inputs: Tensor, amax: Tensor, axis: int, num_bits: int = 8, is_unsigned: bool = False, narrow_range: bool = True
) -> Tensor:
    return fake_quantise(inputs, amax, axis, num_bits, is_unsigned, narrow_range)
