"""A pair is an output site and the input row under one of its taps. Most taps have no row under them."""

from typing import NamedTuple

import torch

from driveops.core.plan import cached
from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.vector import Buffer

TAPS_AT_A_TIME = 32
ROOM_TO_PAD = 8  # Places after the longest list, for whoever wants a multiple of some length.

_SITES_PER_SWEEP = 96  # Their part of the table stays in the L1 cache while one tap after another goes through it.
_LOW_32_BITS = 2**32 - 1


class Pairs(NamedTuple):
    """A list for each of several taps. The lists start `pitch` places apart."""

    rows: Buffer
    sites: Buffer  # Counted from the tile's first.
    counts: Buffer
    pitch: int


@cached
def scratch_for_pairs(sites: int) -> Pairs:
    pitch = sites + ROOM_TO_PAD
    lists = Scratch(TAPS_AT_A_TIME * pitch, torch.int32)
    return Pairs(lists, lists, Scratch(TAPS_AT_A_TIME, torch.int64), pitch)  # type: ignore[arg-type]


@helper
def list_pairs(table: Buffer, table_pitch: int, site_count: int, tap_count: int, rows: int, pairs: Pairs) -> None:
    """Lists the pairs of each column of a (site_count, tap_count) part of a table over so many `rows`."""
    limit = min(rows, 2**31)
    for tap in range(tap_count):
        pairs.counts[tap] = 0
    for first_site in range(0, site_count, _SITES_PER_SWEEP):
        stop_site = min(site_count, first_site + _SITES_PER_SWEEP)
        for tap in range(tap_count):
            listed_rows = pairs.rows + tap * pairs.pitch
            listed_sites = pairs.sites + tap * pairs.pitch
            count = pairs.counts[tap]
            for site in range(first_site, stop_site):
                row = table[site * table_pitch + tap] & _LOW_32_BITS  # So a negative one is beyond the limit too.
                # The pair stays only if the count moves on. A branch would be hard to predict.
                listed_rows[count] = row
                listed_sites[count] = site
                count += row < limit
            pairs.counts[tap] = count


@inline
def pairs_of(pairs: Pairs, tap: int) -> tuple[Buffer, Buffer, int]:
    """One list's rows, its sites, and its length."""
    return pairs.rows + tap * pairs.pitch, pairs.sites + tap * pairs.pitch, pairs.counts[tap]
