"""A pair is an output site and the input row under one of its taps. Most taps have no row under them."""

from typing import NamedTuple

import torch

from driveops.core.plan import MOST_LANES, cached
from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, lanes, load, lowest_bit, splat_index, store

TAPS_AT_A_TIME = 32
ROOM_AFTER_LIST = 24  # Places that a list's reader may use: to fill a last block, and for rows to prefetch.

_SITES_PER_WORD = 64  # Each has a bit.
_HALF_WORD = 32
_LOW_HALF = 2**_HALF_WORD - 1


class Pairs(NamedTuple):
    rows: Buffer
    sites: Buffer  # Counted from the tile's first.
    length: int


class PairLists(NamedTuple):
    """The pairs of each of several taps. The lists start `pitch` places apart."""

    places: Buffer  # All the taps' rows, then all their sites.
    counts: Buffer  # With room after them for two vectors.
    pitch: int


@cached
def scratch_for_pairs(sites: int) -> PairLists:
    pitch = sites + ROOM_AFTER_LIST
    places = Scratch(2 * TAPS_AT_A_TIME * pitch, torch.int32)
    return PairLists(places, Scratch(TAPS_AT_A_TIME + 2 * MOST_LANES, torch.int64), pitch)  # type: ignore[arg-type]


@inline
def pairs_of(lists: PairLists, tap: int) -> Pairs:
    rows = lists.places + tap * lists.pitch
    return Pairs(rows, rows + TAPS_AT_A_TIME * lists.pitch, lists.counts[tap])


@helper
def list_pairs(table: Buffer, table_pitch: int, site_count: int, tap_count: int, rows: int, lists: PairLists) -> None:
    """Lists the pairs of each column of a (site_count, tap_count) part of a table over so many `rows`.

    Vectors find a word of flags for each tap, so that single steps are taken only where there is a pair.
    """
    first_halves = lists.counts + TAPS_AT_A_TIME
    second_halves = first_halves + MOST_LANES
    end = (site_count - 1) * table_pitch + tap_count
    for tap in range(tap_count):
        lists.counts[tap] = 0
    for first_site in range(0, site_count, _SITES_PER_WORD):
        in_word = min(_SITES_PER_WORD, site_count - first_site)
        for first_tap in range(0, tap_count, lanes(table)):
            start = first_site * table_pitch + first_tap
            middle = start + _HALF_WORD * table_pitch
            _flag_missing(table + start, table_pitch, min(in_word, _HALF_WORD), end - start, first_halves)
            _flag_missing(table + middle, table_pitch, in_word - _HALF_WORD, end - middle, second_halves)
            for lane in range(min(lanes(table), tap_count - first_tap)):
                missing = (first_halves[lane] >> _HALF_WORD & _LOW_HALF) | second_halves[lane]
                present = ~missing & ~(-2 << (in_word - 1))
                listed_rows, listed_sites, count = pairs_of(lists, first_tap + lane)
                while present:
                    site = first_site + lowest_bit(present)
                    row = table[site * table_pitch + first_tap + lane]
                    listed_rows[count] = row
                    listed_sites[count] = site
                    count += row < rows  # The pair stays only if the count moves on.
                    present = without_lowest_bit(present)
                lists.counts[first_tap + lane] = count


@inline
def _flag_missing(table: Buffer, pitch: int, site_count: int, end: int, words: Buffer) -> None:
    """Sets bit 32 + site of a tap's word if its entry is negative. Loading fills those bits with an entry's sign."""
    flags = splat_index(table, 0)
    for site in range(site_count):
        own_bit = splat_index(table, 1 << (_HALF_WORD + site))
        flags = flags | (load(table, site * pitch, end - site * pitch) & own_bit)
    store(words, 0, flags)
