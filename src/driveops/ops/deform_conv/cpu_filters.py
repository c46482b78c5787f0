"""The weight as the right-hand matrix of the forward product: where it lies if that will do, and otherwise packed."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.cpu import matmul, packing
from driveops.cpu.kernel import inline
from driveops.cpu.matmul import CONTINUE, Left, Matrix, multiply, multiply_in_place
from driveops.cpu.vector import Buffer, panel_width
from driveops.ops.deform_conv.geometry import Geometry

_PACKED = 0


class Filters(NamedTuple):
    data: Buffer  # (K·C/groups, Cout) in place, or packed as (groups, panels, K·C/groups, panel width).
    pitch: int  # Of the rows in place, or _PACKED.


def make_filters(sizes: Geometry, weight: Tensor, dtype: torch.dtype) -> Filters:
    if _lies_by_tap(weight) and matmul.can_read_in_place(weight.permute(2, 3, 1, 0)):
        return Filters(weight, weight.stride(1))  # type: ignore[arg-type]
    by_group = weight.reshape(sizes.groups, sizes.out_channels // sizes.groups, weight.shape[1], sizes.taps)
    panels = packing.pack_panels(by_group.permute(0, 3, 2, 1), dtype)  # (groups, K, C/groups, Cout/groups)
    return Filters(panels, _PACKED)  # type: ignore[arg-type]


def _lies_by_tap(weight: Tensor) -> bool:
    """Whether its memory is (kh, kw, C/groups) evenly spaced rows of Cout, as `fused.packed_weight` leaves it."""
    _, channels, _, width = weight.shape
    pitch = weight.stride(1)
    if pitch == _PACKED or weight.is_contiguous():  # A kernel's buffer would end with a contiguous one's last element.
        return False
    return weight.stride() == (1, pitch, width * channels * pitch, channels * pitch)


@inline
def add_product(
    sizes: Geometry, samples: Left, filters: Filters, group: int, start: int, stop: int, sums: Matrix, count: int
) -> None:
    """Adds (count, stop − start) samples times those rows of a group's (K·C/groups, Cout/groups) filters to `sums`."""
    outputs = sizes.out_channels // sizes.groups
    if filters.pitch == _PACKED:
        width = panel_width(filters.data)
        panel_size = sizes.taps * sizes.channels // sizes.groups * width
        panels = filters.data + (group * ((outputs + width - 1) // width) * panel_size + start * width)
        multiply(samples, panels, panel_size, sums, count, stop - start, outputs, CONTINUE)
    else:
        rows = Matrix(filters.data + (start * filters.pitch + group * outputs), filters.pitch)
        multiply_in_place(samples, rows, sums, count, stop - start, outputs, CONTINUE)
