"""Sparse max pooling. Lanes run along the channels, and `taps` is a share's room to list the taps that meet a row."""

import math

from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import larger
from driveops.cpu.vector import Buffer, Vector, lanes, load, splat, store, where
from driveops.ops.sparse.cpu_conv import Sizes

_NO_WINNER = -1.0


@inline
def _list_taps(s: Sizes, neighbours: Buffer, rows: int, taps: Buffer) -> int:
    count = 0
    for tap in range(s.taps):  # Without a branch, which would be hard to predict.
        taps[count] = tap
        count += (neighbours[tap] >= 0) & (neighbours[tap] < rows)
    return count


@inline
def _largest(s: Sizes, features: Buffer, neighbours: Buffer, taps: Buffer, count: int, i: int) -> Vector:
    best = splat(features, -math.inf if count else 0.0)
    for listed in range(count):
        best = larger(best, load(features, neighbours[taps[listed]] * s.channels + i, s.channels - i))
    return best


@kernel
def pool(share: Share, s: Sizes, features: Buffer, table: Buffer, output: Buffer, taps: Buffer) -> None:
    for site in range(share.start, share.stop):
        neighbours = table + site * s.taps
        count = _list_taps(s, neighbours, s.rows, taps)
        for i in range(0, s.channels, lanes(features)):
            store(output, site * s.channels + i, _largest(s, features, neighbours, taps, count, i), s.channels - i)


@kernel
def find_winners(share: Share, s: Sizes, features: Buffer, table: Buffer, winners: Buffer, taps: Buffer) -> None:
    """The first tap that has each maximum, as a float."""
    for site in range(share.start, share.stop):
        neighbours = table + site * s.taps
        count = _list_taps(s, neighbours, s.rows, taps)
        for i in range(0, s.channels, lanes(features)):
            best, winner = _largest(s, features, neighbours, taps, count, i), splat(features, _NO_WINNER)
            for listed in range(count - 1, -1, -1):
                value = load(features, neighbours[taps[listed]] * s.channels + i, s.channels - i)
                winner = where((value == best) | (value != value), taps[listed], winner)
            store(winners, site * s.channels + i, winner, s.channels - i)


@kernel
def route(
    share: Share, s: Sizes, transposed: Buffer, winners: Buffer, grad: Buffer, grad_features: Buffer, taps: Buffer
) -> None:
    """Each input row collects from the sites at which it won."""
    for row in range(share.start, share.stop):
        sites = transposed + row * s.taps
        count = _list_taps(s, sites, s.sites, taps)
        for i in range(0, s.channels, lanes(grad)):
            total, left = splat(grad, 0.0), s.channels - i
            for listed in range(count):
                at = sites[taps[listed]] * s.channels + i
                total += where(load(winners, at, left) == taps[listed], load(grad, at, left), 0.0)
            store(grad_features, row * s.channels + i, total, left)
