"""DETR's resizing of PIL images, made to give a batch less padding and the ranks the same sizes."""

import random
from typing import Any

import torch
from torch.utils.data import get_worker_info

_CALLS_WITH_ONE_SIZE = 8
_NARROWEST_UPRIGHT = 0.75  # Width over height.

Target = dict[str, Any]


def balanced_resize(
    image: Any, target: Target | None, size: Any, max_size: int | None = None
) -> tuple[Any, Target | None]:
    """`size` is the shorter side, or (width, height). With a target, a tall image is also turned anticlockwise."""
    from PIL import Image

    if target is not None and "masks" in target:
        raise RuntimeError("target must have no masks, since only boxes are resized")
    width, height = size if isinstance(size, (list, tuple)) else _keeping_shape(image, size, max_size)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    if target is None:
        return resized, None

    target = target.copy()
    x_scale = width / image.width
    y_scale = height / image.height
    if "boxes" in target:
        target["boxes"] = target["boxes"] * torch.tensor([x_scale, y_scale, x_scale, y_scale])
    if "area" in target:
        target["area"] = target["area"] * (x_scale * y_scale)
    if width / height < _NARROWEST_UPRIGHT:
        resized = resized.transpose(Image.Transpose.ROTATE_90)
        if "boxes" in target:
            x1, y1, x2, y2 = target["boxes"].unbind(-1)
            target["boxes"] = torch.stack((y1, width - x2, y2, width - x1), dim=-1)
    target["size"] = torch.tensor([resized.height, resized.width])
    return resized, target


def _keeping_shape(image: Any, size: int, max_size: int | None) -> tuple[int, int]:
    short, long = sorted(image.size)
    if max_size is not None and long / short * size > max_size:
        size = max(1, round(max_size * short / long))
    other = int(size * long / short)
    return (size, other) if image.width < image.height else (other, size)


class BalancedRandomResize:
    """Draws a new size every eight calls. With one `seed`, the n-th workers of all ranks draw the same sizes."""

    def __init__(self, sizes: Any, max_size: int | None = None, seed: int | None = None) -> None:
        if not isinstance(sizes, (list, tuple)):
            raise TypeError(f"sizes must be a list or a tuple, got {type(sizes).__name__}")
        if not sizes:
            raise ValueError(f"sizes must hold at least one size, got {sizes}")
        self.sizes = sizes
        self.max_size = max_size
        self.seed = seed
        self.length = len(sizes)
        self.idx = 0
        self.size = self._draw()

    def __call__(self, img: Any, target: Target | None = None) -> tuple[Any, Target | None]:
        if self.idx % _CALLS_WITH_ONE_SIZE == 0:
            self.size = self._draw()
        self.idx += 1
        return balanced_resize(img, target, self.size, self.max_size)

    def _draw(self) -> Any:
        if self.seed is None:
            return random.choice(self.sizes)
        # A generator that was kept would be copied into every worker, and they would all repeat each other.
        worker = get_worker_info()
        return random.Random(f"{self.seed} {worker.id if worker else 0} {self.idx}").choice(self.sizes)
