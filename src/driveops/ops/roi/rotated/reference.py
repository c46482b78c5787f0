import torch
from torch import Tensor

from driveops.ops._shared import bilinear
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.roi.rotated.lattice import Lattice, describe


def roi_align_rotated(
    features: Tensor,
    boxes: Tensor,
    images: Tensor | None,
    rows: int,
    columns: int,
    samples: int,
    extend_edges: bool,
    any_sides: bool,
) -> Tensor:
    """Takes a few boxes at a time, and one sample of each of their bins at a time."""
    batch, channels, height, width = features.shape
    table = bilinear.with_zero_row(features.permute(0, 2, 3, 1).flatten(0, 2).to(boxes.dtype))
    lattices, images = describe(batch, boxes, images, (rows, columns), samples, any_sides)
    row = torch.arange(rows, device=boxes.device)[:, None]
    column = torch.arange(columns, device=boxes.device)
    pieces = [table[:0, None, None].expand(-1, rows, columns, -1)]
    for chunk in row_chunks(0, len(images), rows * columns * max(1, channels)):
        box = Lattice(*(field[chunk, None, None] for field in lattices))
        image = images[chunk, None, None]
        total = table.new_zeros(())
        for i in range(samples or int(box.samples_y.max())):
            for j in range(samples or int(box.samples_x.max())):
                y, x = _position(box, row * box.samples_y + i, column * box.samples_x + j)
                y, x, live = _on_map(y, x, height, width, extend_edges)
                live = live & (image >= 0) & (i < box.samples_y) & (j < box.samples_x)
                value = bilinear.sample(table, image * height * width, height, width, y, x, live)
                total = total + value / (box.samples_x * box.samples_y)[..., None]
        pieces.append(total)
    return torch.cat(pieces).permute(0, 3, 1, 2)


def _position(box: Lattice, row: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
    """The y and x on the map of a sample of the lattice."""
    along = (column + 0.5) * box.step_x - box.half_x
    beside = (row + 0.5) * box.step_y - box.half_y
    return (along * box.sin + beside * box.cos) + box.y, (along * box.cos - beside * box.sin) + box.x


def _on_map(y: Tensor, x: Tensor, height: int, width: int, extend_edges: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Where to sample instead, and whether to sample at all."""
    if not extend_edges:
        return y, x, bilinear.is_live(y, x, height, width)
    live = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
    return y.clamp(0, height - 1), x.clamp(0, width - 1), live
