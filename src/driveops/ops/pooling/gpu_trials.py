import torch
from torch import Tensor

from driveops.core.operator import OPERATORS
from driveops.core.plan import ceil_div
from driveops.core.tensors import is_channels_last
from driveops.core.trial import Source, Trial, for_backward
from driveops.ops.pooling.gpu_plan import for_sizes, load_step
from driveops.ops.pooling.plan import measure

_HEIGHT = 7
_ALIGNED_WIDTH = 24
_ODD_WIDTH = 13
_MANY = 1024  # So many images fill whole programs.


def _configuration(x: Tensor) -> tuple[int, int]:
    """The channels of a pixel, which in planes is 1; and the elements of a load."""
    sizes = measure(x.shape, is_channels_last(x))
    return sizes.channels, load_step(sizes, x.itemsize)


def _images(source: Source, x: Tensor) -> tuple[Tensor]:
    """Few values, so that windows are full of ties, which nothing rounds."""
    channels, step = _configuration(x)
    width = _ALIGNED_WIDTH if channels == 1 and step > 1 else _ODD_WIDTH
    many = measure((_MANY, channels, _HEIGHT, width), channels_last=True)
    programs_of_many = for_sizes(many, x.itemsize).programs
    images = ceil_div(source.programs * _MANY, programs_of_many) if channels else 1
    images |= 1  # Odd, so that the last block overhangs.
    pixels = source.integers(-20, 20, images, _HEIGHT, width, channels, dtype=x.dtype)
    pixels[0, 0, :3] = -torch.inf
    pixels[0, 3, 5] = torch.nan
    return (pixels.permute(0, 3, 1, 2),)


max_pool2d = Trial(configuration=_configuration, make=_images)
max_pool2d_backward = for_backward(max_pool2d, OPERATORS["max_pool2d"].infer)
