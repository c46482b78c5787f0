"""A frame's images. Their sizes are checked against their files' before any is decoded."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from driveops.data.files import printable

_MOST_PIXELS = 64_000_000  # Of one image.
# What each format can reach: a bit for a block of 8×8, and deflate's best on one bit a pixel. Decoders make up the
# pixels that a file lacks.
_MOST_PIXELS_A_BYTE = {"JPEG": 8 * 64, "PNG": 8 * 1032}
# Of a frame's images together, beyond `_MOST_PIXELS`: more than a PNG of one grey or colour has.
_FRAME_PIXELS_A_BYTE = 1100


def read_images(files: Sequence[Path]) -> list[Tensor]:
    """(3, H, W) uint8 RGB for each file."""
    pixels = 0
    sizes = {}
    for file in files:
        status = file.stat()
        sizes[status.st_dev, status.st_ino] = status.st_size  # A file that is named twice counts once.
        with _opened(file) as image:
            _check_size(image, status.st_size)
            pixels += image.width * image.height
    if pixels > _MOST_PIXELS + _FRAME_PIXELS_A_BYTE * sum(sizes.values()):
        raise ValueError(
            f"{printable(files[0])} and the frame's other images promise {pixels:,} pixels in "
            f"{sum(sizes.values()):,} bytes; scale them down, or list fewer"
        )
    return [_decode(file) for file in files]


def _check_size(image: Image.Image, size: int) -> None:
    pixels = image.width * image.height
    if pixels > _MOST_PIXELS:
        raise ValueError(f"expected at most {_MOST_PIXELS:,} pixels, got {image.size}; scale it down")
    if pixels > size * _MOST_PIXELS_A_BYTE.get(image.format or "", _MOST_PIXELS):
        raise ValueError(f"its header promises {image.size} pixels in {size:,} bytes; it is truncated or damaged")
    if image.format == "EPS":  # Pillow would run it through Ghostscript, for as long as it takes.
        raise ValueError("it is a PostScript program; save it as PNG or JPEG")


def _decode(file: Path) -> Tensor:
    with _opened(file) as image:
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white.
            pixels = (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)[..., None].repeat(3, axis=2)
        else:
            pixels = np.array(image.convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            yield image
    except Exception as error:  # Pillow's decoders fail on a damaged file in many ways.
        raise ValueError(
            printable(f"{file}: cannot be read as an image: {str(error) or type(error).__name__}")
        ) from None
