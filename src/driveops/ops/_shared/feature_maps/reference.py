import torch
from torch import Tensor

from driveops.ops._shared import bilinear


def sample_map(
    table: Tensor, first_rows: Tensor, rows: int, shape: Tensor, start: Tensor, locations: Tensor, wanted: Tensor | bool
) -> tuple[Tensor, Tensor]:
    """(…, C) samples at (…, 2) locations, and which of them are live. A map that is not within its `rows` has none.

    Args:
        table: As `bilinear.sample` reads it.
        first_rows: Where the pyramid of each location begins in it. This, `shape` and `start` broadcast.
    """
    height, width = shape.long().unbind(-1)
    start = start.long()
    u, v = locations.to(table.dtype).unbind(-1)
    in_range = (height > 0) & (width > 0) & (start >= 0) & (width <= (rows - start) // height.clamp(min=1))
    y = v * height.to(table.dtype) - 0.5
    x = u * width.to(table.dtype) - 0.5
    live = in_range & bilinear.is_live(y, x, height, width) & wanted
    return bilinear.sample(table, first_rows + start, height, width, y, x, live), live


def weigh(samples: Tensor, weights: Tensor, live: Tensor) -> Tensor:
    """(…, C) samples times their (…) weights, of which the dead ones may be anything."""
    return samples * torch.where(live, weights.to(samples.dtype), 0).unsqueeze(-1)
