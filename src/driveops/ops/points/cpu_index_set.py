"""A set of indices that gives them back in rising order, in a time that goes with their number."""

from typing import NamedTuple

import torch

from driveops.cpu.kernel import Scratch, inline
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, clear, lowest_bit


class IndexSet(NamedTuple):
    """Three bitmaps of 64-bit words. A bit of the second or third says that a word of the one before is not zero."""

    indices: Buffer
    words: Buffer
    blocks: Buffer
    largest: int  # No index is above it.


def scratch_for_indices(largest: int) -> IndexSet:
    indices, words, blocks = (Scratch((largest >> shift) + 1, torch.int64) for shift in (6, 12, 18))
    return IndexSet(indices, words, blocks, largest)  # type: ignore[arg-type]


@inline
def make_empty(members: IndexSet) -> None:
    clear(members.indices, (members.largest >> 6) + 1)
    clear(members.words, (members.largest >> 12) + 1)
    clear(members.blocks, (members.largest >> 18) + 1)


@inline
def add_index(members: IndexSet, index: int) -> None:
    _set_bit(members.indices, index)
    _set_bit(members.words, index >> 6)
    _set_bit(members.blocks, index >> 12)


@inline
def add_below(members: IndexSet, indices: Buffer, bits: int, cutoff: int) -> int:
    """Adds ``indices[i]`` for each set bit i, if it is below the cutoff. Says how many that were."""
    added = 0
    while bits:
        index = indices[lowest_bit(bits)]
        bits = without_lowest_bit(bits)
        if index < cutoff:
            add_index(members, index)
            added += 1
    return added


@inline
def take_lowest(members: IndexSet, most: int, into: Buffer) -> int:
    """Writes up to `most` of the lowest indices and says how many. It leaves the set empty."""
    count = 0
    for group in range((members.largest >> 18) + 1):
        blocks = _take_word(members.blocks, group)
        while blocks:
            block = 64 * group + lowest_bit(blocks)
            blocks = without_lowest_bit(blocks)
            words = _take_word(members.words, block)
            while words:
                word = 64 * block + lowest_bit(words)
                words = without_lowest_bit(words)
                bits = _take_word(members.indices, word)
                while bits != 0 and count < most:
                    into[count] = 64 * word + lowest_bit(bits)
                    bits = without_lowest_bit(bits)
                    count += 1
    return count


@inline
def keep_lowest(members: IndexSet, count: int, spare: Buffer) -> int:
    """Drops all but so many of the indices, of which there are more, and gives the highest that remains."""
    take_lowest(members, count, spare)
    for slot in range(count):
        add_index(members, spare[slot])
    return spare[count - 1]


@inline
def _set_bit(bitmap: Buffer, position: int) -> None:
    bitmap[position >> 6] |= 1 << (position & 63)


@inline
def _take_word(bitmap: Buffer, word: int) -> int:
    bits = bitmap[word]
    bitmap[word] = 0
    return bits
