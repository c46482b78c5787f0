"""The zero-padded bilinear sampler in plain PyTorch, which the references of several families are defined by."""

import torch
from torch import Tensor


def is_live(y: Tensor, x: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Whether a sample takes anything from the map. One that does not, or that is at NaN, is dead."""
    return (y > -1) & (y < height) & (x > -1) & (x < width)


def with_zero_row(rows: Tensor) -> Tensor:
    """(R, C) rows to the (R + 1, C) table that `sample` reads; the last row is what lies beyond the edges."""
    return torch.nn.functional.pad(rows, (0, 0, 0, 1))


def sample(
    table: Tensor, start: Tensor, height: Tensor | int, width: Tensor | int, y: Tensor, x: Tensor, live: Tensor
) -> Tensor:
    """Samples of shape (…, C) from row-major maps that begin at the table rows `start`; zero where not `live`.

    All arguments after `table` broadcast to the shape of `y`. Dead samples are selected away, not multiplied by zero,
    so that no NaN crosses them in either direction.
    """
    y = torch.where(live, y, 0)
    x = torch.where(live, x, 0)
    top = y.detach().floor()
    left = x.detach().floor()
    down = y - top
    across = x - left
    top = top.long()
    left = left.long()
    result = table.new_zeros(())
    for row, row_weight in ((top, 1 - down), (top + 1, down)):
        for column, column_weight in ((left, 1 - across), (left + 1, across)):
            on_map = live & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = torch.where(on_map, start + row * width + column, table.shape[0] - 1)
            corner = table.index_select(0, index.flatten()).view(*index.shape, table.shape[1])
            result = result + corner * (row_weight * column_weight).unsqueeze(-1)
    return result
