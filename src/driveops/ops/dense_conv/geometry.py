from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Sizes(NamedTuple):
    """Of one convolution. Each of its `out_height` × `out_width` places gives `upsampling`² pixels of the result."""

    images: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    outputs: int
    upsampling: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int

    @property
    def is_pointwise(self) -> bool:
        """Whether each place's window is the input pixel of the same number."""
        is_one_tap = self.kernel_height == self.kernel_width == 1
        return is_one_tap and self.stride_y == self.stride_x == 1 and self.padding_y == self.padding_x == 0

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.images, self.outputs, self.out_height * self.upsampling, self.out_width * self.upsampling


def measure(
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
) -> Sizes:
    """A transposed convolution, whose windows tile its result, is measured as a 1×1 one that is upsampled."""
    images, channels, height, width = input.shape
    if transposed:
        outputs = weight.shape[1]
        upsampling = stride[0]
        kernel_height = kernel_width = 1
        stride = dilation = (1, 1)
        padding = (0, 0)
    else:
        outputs, _, kernel_height, kernel_width = weight.shape
        upsampling = 1
    out_height = (height + 2 * padding[0] - dilation[0] * (kernel_height - 1) - 1) // stride[0] + 1
    out_width = (width + 2 * padding[1] - dilation[1] * (kernel_width - 1) - 1) // stride[1] + 1
    window = (kernel_height, kernel_width, *stride, *padding, *dilation)
    return Sizes(images, height, width, channels, out_height, out_width, outputs, upsampling, *window)


def matrix_axes(transposed: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of a weight that make the rows of its matrix, and those that make the columns."""
    return ((0,), (2, 3, 1)) if transposed else ((2, 3, 1), (0,))
