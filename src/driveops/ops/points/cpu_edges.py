"""A search's edges. One pass counts those of each block of queries, and a second pass writes them in order."""

import itertools
from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, ceil_div, streaming_plan
from driveops.cpu.kernel import Share, kernel
from driveops.cpu.vector import Buffer

_SLOTS_PER_BLOCK = 1 << 14


class _Blocks(NamedTuple):
    plan: Plan
    rows: int  # Of `found` in each.
    starts: "array[int]"  # (blocks + 1,): where their edges start, and where the last ones stop.


def list_edges(found: Tensor) -> tuple[Tensor, Tensor]:
    found = found.contiguous()
    plan, block_rows, starts = _count_by_block(found)
    queries = memory.empty(starts[-1], torch.int64)
    points = memory.empty(starts[-1], torch.int64)
    _list(plan, found, found.shape[1], block_rows, starts, queries, points)
    return queries, points


def list_pairs(found: Tensor) -> Tensor:
    """The edges of a contiguous `found`, stacked as (2, E)."""
    plan, block_rows, starts = _count_by_block(found)
    pairs = memory.prefer_huge_pages(found.new_empty((2, starts[-1])))
    _list(plan, found, found.shape[1], block_rows, starts, *pairs.unbind())
    return pairs


def _count_by_block(found: Tensor) -> _Blocks:
    rows, slots = found.shape
    block_rows = ceil_div(_SLOTS_PER_BLOCK, max(slots, 1))
    blocks = ceil_div(rows, block_rows) if slots else 0
    plan = streaming_plan("block of queries", blocks, _SLOTS_PER_BLOCK, settings.current_platform())
    counts = array("q", [0]) * blocks
    _count(plan, found, rows * slots, block_rows * slots, counts)
    return _Blocks(plan, block_rows, array("q", itertools.accumulate(counts, initial=0)))


@kernel
def _count(share: Share, found: Buffer, slots: int, block_slots: int, counts: Buffer) -> None:
    for block in range(share.start, share.stop):
        count = 0
        for slot in range(block * block_slots, min((block + 1) * block_slots, slots)):
            count += found[slot] >= 0
        counts[block] = count


@kernel
def _list(
    share: Share, found: Buffer, slots: int, block_rows: int, starts: Buffer, queries: Buffer, points: Buffer
) -> None:
    """Fills the share's run of (E,) `queries` and `points`, from (M, slots) `found`."""
    query = share.start * block_rows
    edge = starts[share.start]
    stop = starts[share.stop]
    while edge < stop:
        for slot in range(query * slots, (query + 1) * slots):
            queries[edge] = query  # An empty slot is overwritten, which costs less than a branch.
            points[edge] = found[slot]
            edge += found[slot] >= 0
            if edge == stop:
                break
        query += 1
