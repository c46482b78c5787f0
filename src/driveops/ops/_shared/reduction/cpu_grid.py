"""Numbering the cells of a grid."""

import math

from torch import Tensor

from driveops.core import replay
from driveops.cpu import keys
from driveops.ops._shared.cells import outside_error
from driveops.ops._shared.reduction import reference


def number_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    if len(sizes) > keys.MOST_AXES:
        output.copy_(reference.number_cells(cells, sizes))
        return
    keys.write_keys(output, cells, range(len(sizes)), sizes)
    replay.check_values(_refuse_outside, output, cells, sizes)


def _refuse_outside(numbers: Tensor, cells: Tensor, sizes: list[int]) -> None:
    if numbers.numel() and int(numbers.max()) == math.prod(sizes):
        raise outside_error(cells, sizes)
