"""Sums whose order depends on the shape alone. torch's own sums change their last bits with the thread count."""

from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Share, kernel
from driveops.cpu.rows import add_row, fill_row
from driveops.cpu.vector import Buffer, lanes, load, splat, sum_lanes

# Terms per partial sum. Short chains also keep the rounding error small.
_ROWS_PER_CHUNK = 128
_ELEMENTS_PER_CHUNK = 2048
_COLUMNS_AT_A_TIME = 2048  # Their running sums stay in the L1 cache.


def sum_middle_axis(values: Tensor, outer: int, terms: int, inner: int) -> Tensor:
    """Sums contiguous (outer, terms, inner) values to a flat (outer·inner,) tensor in their compute dtype."""
    dtype = compute_dtype(values.dtype)
    while True:
        chunks = max(1, ceil_div(terms, _ELEMENTS_PER_CHUNK if inner == 1 else _ROWS_PER_CHUNK))
        sums = memory.empty(outer * chunks * inner, dtype)
        work_per_sum = terms // chunks + 1
        plan = streaming_plan("partial sum", len(sums), work_per_sum, settings.current_platform())
        if inner == 1:
            _sum_runs(plan, values, sums, terms, chunks)
        else:
            _sum_rows(plan, values, sums, terms, chunks, inner)
        if chunks == 1:
            return sums
        values = sums  # The next round sums these partial sums.
        terms = chunks


@kernel
def _sum_runs(share: Share, values: Buffer, sums: Buffer, terms: int, chunks: int) -> None:
    """Sums each chunk of the last axis: from (outer, terms) values to (outer, chunks) sums."""
    for unit in range(share.start, share.stop):
        outer, chunk = divmod(unit, chunks)
        stop = min(terms, (chunk + 1) * _ELEMENTS_PER_CHUNK)
        total = splat(sums, 0.0)
        for term in range(chunk * _ELEMENTS_PER_CHUNK, stop, lanes(sums)):
            total += load(values, outer * terms + term, stop - term)
        sums[unit] = sum_lanes(total)


@kernel
def _sum_rows(share: Share, values: Buffer, sums: Buffer, terms: int, chunks: int, inner: int) -> None:
    """Sums each chunk of the middle axis: from (outer, terms, inner) values to (outer, chunks, inner) sums."""
    position = share.start
    while position < share.stop:
        row, column = divmod(position, inner)
        outer, chunk = divmod(row, chunks)
        width = min(inner - column, share.stop - position, _COLUMNS_AT_A_TIME)
        totals = sums + position
        fill_row(totals, 0.0, width)
        for term in range(chunk * _ROWS_PER_CHUNK, min(terms, (chunk + 1) * _ROWS_PER_CHUNK)):
            add_row(values + ((outer * terms + term) * inner + column), totals, width)
        position += width
