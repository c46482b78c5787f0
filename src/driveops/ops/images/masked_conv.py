"""The steps before and after the matrix product of a convolution that is computed only at M chosen pixels."""

import torch
from torch import Tensor

from driveops.core import checks


def windows_at(
    image: Tensor, rows: Tensor, columns: Tensor, kernel_size: tuple[int, int], padding: tuple[int, int]
) -> Tensor:
    """From (C, H, W), the (C · kh · kw, M) windows of these output pixels, as `unfold` lays them out."""
    _check_pixels(image, rows, columns)
    kernel_height, kernel_width = checks.integers("kernel_size", kernel_size, 2, minimum=1)
    above, beside = checks.integers("padding", padding, 2, minimum=0)
    channels, height, width = image.shape
    checks.fits_memory("kernel_size", 8 * kernel_height * kernel_width * max(1, channels) * max(1, len(rows)))
    y = rows + torch.arange(-above, kernel_height - above, device=image.device)[:, None, None]
    x = columns + torch.arange(-beside, kernel_width - beside, device=image.device)[:, None]
    return _with_spare_pixel(image)[:, _places(y, x, height, width)].flatten(0, 2)


def placed_at(image: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """A copy of a (C, H, W) image with (C, M) values at these distinct pixels. One outside the image is dropped."""
    _check_pixels(image, rows, columns)
    channels, height, width = image.shape
    checks.shape("values", values, (channels, len(rows)), "(C, M)")
    places = _places(rows.long(), columns.long(), height, width)
    return _with_spare_pixel(image).index_copy_(1, places, values.to(image.dtype))[:, :-1].view(image.shape)


def _check_pixels(image: Tensor, rows: Tensor, columns: Tensor) -> None:
    checks.rank("image", image, 3, "(C, H, W)")
    checks.rank("rows", rows, 1, "(M,)")
    checks.shape("columns", columns, (len(rows),), "(M,)")
    checks.dtype("rows", rows, checks.INTEGERS)
    checks.dtype("columns", columns, checks.INTEGERS)
    checks.same_device("image", image, rows=rows, columns=columns)


def _with_spare_pixel(image: Tensor) -> Tensor:
    """(C, H · W + 1). The last pixel is 0, and stands for all that lie outside."""
    return torch.nn.functional.pad(image.flatten(1), (0, 1))


def _places(y: Tensor, x: Tensor, height: int, width: int) -> Tensor:
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return torch.where(is_inside, y * width + x, height * width)
