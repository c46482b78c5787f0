import triton
import triton.language as tl

from driveops.gpu import bilinear


@triton.jit
def sample_position(
    shapes: tl.tensor,
    starts: tl.tensor,
    index: tl.tensor,
    rows: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    wanted: tl.tensor,
) -> tl.tuple:
    """The cell of a location on the map `index`, and that map's first row.

    The host has not read the tables, so a map that does not lie within the `rows` is skipped here.
    """
    height, width = tl.load(shapes + 2 * index).to(tl.int64), tl.load(shapes + 2 * index + 1).to(tl.int64)
    start = tl.load(starts + index).to(tl.int64)
    sound = (height > 0) & (height < 2**31) & (width > 0) & (width < 2**31) & (start >= 0)
    sound = sound & (height * width <= rows - start)
    return bilinear.locate(v * height - 0.5, u * width - 0.5, wanted & sound, height, width), start
