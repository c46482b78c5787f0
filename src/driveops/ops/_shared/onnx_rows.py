"""Sorting and finding rows in the operators that ONNX has. These functions are only ever traced, never run.

Any length may be 0, and none may be read as a Python number: that would fix it in the exported model.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import symbols
from driveops.core.checks import LARGEST_INT
from driveops.core.torch_private import assume

_MOST_ROOT_SLOTS = 1 << 22  # They are filled at each run.
_BRANCHES = 8


def numbering(rows: Tensor) -> Tensor:
    """0 to N − 1, for (N, …)."""
    return torch.arange(rows.shape[0], device=rows.device)


def rows_where(flags: Tensor) -> Tensor:
    rows = flags.nonzero()[:, 0]
    # Otherwise torch's bound on a multiple of this count would be too large for ONNX's integers.
    assume(rows.shape[0] <= LARGEST_INT)
    symbols.expect_many(rows.shape[0])
    return rows


def stable_order(keys: Tensor, descending: bool = False) -> Tensor:
    """A sort becomes TopK, which by its definition keeps equals in their order."""
    return keys.sort(descending=descending).indices


def quotient(numbers: Tensor, divisor: int) -> Tensor:
    """Of int64 that are not negative. torch's translation has five more steps, for the sign."""
    if divisor == 1:
        return numbers
    operands = (numbers, numbers.new_tensor(divisor))
    return torch.onnx.ops.symbolic("Div", operands, dtype=numbers.dtype, shape=numbers.shape)


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """``rows[index]``, as one Gather."""
    shape = (*index.shape, *rows.shape[1:])
    return torch.onnx.ops.symbolic("Gather", (rows, index), {"axis": 0}, dtype=rows.dtype, shape=shape)


def with_last_row(rows: Tensor, value: float = 0) -> Tensor:
    """One more row, which an index of −1 reads too."""
    return torch.cat((rows, rows.new_full((1, *rows.shape[1:]), value)))


def count_members(groups: Tensor, size: int) -> Tensor:
    """(size,) from (N,) int64 groups, of which `size` stands for none."""
    return groups.new_zeros(size + 1).scatter_add(0, groups, torch.ones_like(groups))[:-1]


class KeyTable:
    """Finds the first of N rows that has a key, or N. ONNX has neither a hash table nor a search.

    It is a trie. A dense root takes a key's leading digits, and each further level one digit. A node is numbered by the
    first row that reaches it, so every level has room for N nodes, and for one more that leads nowhere.

    Args:
        keys: (N,) int64, from 0 to the product of `sizes`, inclusive. Those that are looked up may be one larger.
        sizes: The first may be a symbol, and the others not.
    """

    def __init__(self, keys: Tensor, sizes: Sequence[int]) -> None:
        count = keys.shape[0]
        self._depth = 0
        while math.prod(sizes[1:]) > _MOST_ROOT_SLOTS * _BRANCHES**self._depth:
            self._depth += 1
        self._levels: list[Tensor] = []
        rows = numbering(keys).int()
        slots = (math.prod(sizes) + 1) // _BRANCHES**self._depth + 1
        places = quotient(keys, _BRANCHES**self._depth)
        for level in range(self._depth + 1):
            self._levels.append(rows.new_full((slots,), count).scatter_reduce(0, places, rows, "amin"))
            if level < self._depth:
                places = self._descend(level, places, keys)
            slots = (count + 1) * _BRANCHES

    def find(self, keys: Tensor) -> Tensor:
        """int32, in the shape of `keys`."""
        places = quotient(keys, _BRANCHES**self._depth)
        for level in range(self._depth):
            places = self._descend(level, places, keys)
        return pick(self._levels[-1], places)

    def _descend(self, level: int, places: Tensor, keys: Tensor) -> Tensor:
        digits = quotient(keys, _BRANCHES ** (self._depth - level - 1)) % _BRANCHES
        return pick(self._levels[level], places).long() * _BRANCHES + digits


def group_sorted(cells: Tensor, is_kept: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ones of those (N, D) cells that are kept, sorted; and which of them each row is, or −1."""
    order = rows_where(is_kept)
    for column in reversed(cells.unbind(1)):
        order = pick(order, stable_order(pick(column, order)))
    ordered = pick(cells, order)
    previous = functional.pad(ordered, (0, 0, 1, 0), value=-1)[:-1]
    is_first = (ordered != previous).any(dim=1)
    groups = order.new_full((cells.shape[0],), -1).scatter(0, order, is_first.long().cumsum(0) - 1)
    return pick(ordered, rows_where(is_first)), groups
