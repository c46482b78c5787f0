"""Between planes and squares, whose side is a vector's lanes and whose rows each hold one pixel's channels.

`spare` is scratch of a square's size.
"""

from driveops.cpu.kernel import helper
from driveops.cpu.vector import Buffer, lanes, load, prefetch, splat, store, transpose_block

_AHEAD = 64  # How far along a plane its cache lines are prefetched.


@helper
def read_square(source: Buffer, pitch: int, planes: int, count: int, spare: Buffer, square: Buffer) -> None:
    """Up to a vector of `count` elements from each of the planes, which are `pitch` apart, as the square's columns."""
    side = lanes(square)
    for plane in range(planes):
        prefetch(source, plane * pitch + _AHEAD)
    if planes == side and count >= side:
        transpose_block(source, pitch, square, side)
        return
    for plane in range(side):
        store(spare, plane * side, load(source, plane * pitch, count) if plane < planes else splat(spare, 0.0))
    transpose_block(spare, side, square, side)


@helper
def write_square(square: Buffer, spare: Buffer, target: Buffer, pitch: int, planes: int, count: int) -> None:
    """The reverse of `read_square`."""
    side = lanes(square)
    for plane in range(planes):
        prefetch(target, plane * pitch + _AHEAD)
    if planes == side and count >= side:
        transpose_block(square, side, target, pitch)
        return
    transpose_block(square, side, spare, side)
    for plane in range(planes):
        store(target, plane * pitch, load(spare, plane * side), count)
