"""Sparse max pooling. Lanes run along the channels."""

import math

from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import larger
from driveops.cpu.vector import Buffer, Vector, lanes, load, splat, store, where
from driveops.ops.sparse.cpu_conv import Sizes

_NO_WINNER = -1.0


@inline
def _largest(s: Sizes, features: Buffer, neighbours: Buffer, i: int) -> Vector:
    best, found = splat(features, -math.inf), False
    for tap in range(s.taps):
        if 0 <= neighbours[tap] < s.rows:
            best, found = larger(best, load(features, neighbours[tap] * s.channels + i, s.channels - i)), True
    return best if found else splat(features, 0.0)


@kernel
def pool(share: Share, s: Sizes, features: Buffer, table: Buffer, output: Buffer) -> None:
    for site in range(share.start, share.stop):
        for i in range(0, s.channels, lanes(features)):
            store(output, site * s.channels + i, _largest(s, features, table + site * s.taps, i), s.channels - i)


@kernel
def find_winners(share: Share, s: Sizes, features: Buffer, table: Buffer, winners: Buffer) -> None:
    """The first tap that has each maximum, as a float."""
    for site in range(share.start, share.stop):
        neighbours = table + site * s.taps
        for i in range(0, s.channels, lanes(features)):
            best, winner = _largest(s, features, neighbours, i), splat(features, _NO_WINNER)
            for tap in range(s.taps - 1, -1, -1):
                if 0 <= neighbours[tap] < s.rows:
                    value = load(features, neighbours[tap] * s.channels + i, s.channels - i)
                    winner = where((value == best) | (value != value), tap, winner)
            store(winners, site * s.channels + i, winner, s.channels - i)


@kernel
def route(share: Share, s: Sizes, transposed: Buffer, winners: Buffer, grad: Buffer, grad_features: Buffer) -> None:
    """Each input row collects from the sites at which it won."""
    for row in range(share.start, share.stop):
        for i in range(0, s.channels, lanes(grad)):
            total, count = splat(grad, 0.0), s.channels - i
            for tap in range(s.taps):
                site = transposed[row * s.taps + tap]
                if site >= 0:
                    at = site * s.channels + i
                    total += where(load(winners, at, count) == tap, load(grad, at, count), 0.0)
            store(grad_features, row * s.channels + i, total, count)
