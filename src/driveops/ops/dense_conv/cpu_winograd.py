"""Winograd's form of a 3×3 convolution, with 16 products for each 2×2 outputs in the place of 36.

Along one axis, inputs d₀ … d₃ and taps g₀ g₁ g₂ give four products

    m₀ = (d₀ − d₂)·g₀    m₁ = (d₁ + d₂)·(g₀ + g₁ + g₂)/2    m₂ = (d₂ − d₁)·(g₀ − g₁ + g₂)/2    m₃ = (d₁ − d₃)·g₂

and the outputs m₀ + m₁ + m₂ and m₁ − m₂ − m₃. Each output still depends on its own window alone, so a NaN spreads no
further than it would, although an infinity may become one. The larger forms save more, but lose digits and spread NaN.
"""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import ceil_div, streaming_plan
from driveops.cpu import target
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.matmul import OVERWRITE, Left, Matrix, multiply, scratch_matrix
from driveops.cpu.vector import Buffer, Vector, lanes, load, panel_width, store
from driveops.ops.dense_conv import plan as cpu_plan
from driveops.ops.dense_conv.cpu_epilogue import Epilogue, finish
from driveops.ops.dense_conv.geometry import Sizes
from driveops.ops.dense_conv.plan import POSITIONS

Four = tuple[Vector, Vector, Vector, Vector]


def convolve(sizes: Sizes, pixels: Tensor, taps: Matrix, epilogue: Epilogue) -> None:
    """From contiguous (N, H, W, C) `pixels` and (3·3·C, Cout) `taps`."""
    platform = settings.current_platform()
    width = target.current().panel_width(torch.float32)
    panel_rows = ceil_div(sizes.outputs, width) * sizes.channels
    panels = memory.empty(panel_rows * POSITIONS * width, torch.float32)
    _transform_weight(streaming_plan("panel row", panel_rows, POSITIONS * width, platform), sizes, taps, panels)
    plan = cpu_plan.for_patches(platform, sizes, width)
    patches = scratch_matrix(plan.tile, POSITIONS * sizes.channels, torch.float32)
    products = scratch_matrix(plan.tile, POSITIONS * width, torch.float32)
    _convolve(plan, sizes, pixels, panels, epilogue, patches, products)


@inline
def _of_taps(g0: Vector, g1: Vector, g2: Vector) -> Four:
    return g0, (g0 + g2 + g1) * 0.5, (g0 + g2 - g1) * 0.5, g2


@inline
def _of_inputs(d0: Vector, d1: Vector, d2: Vector, d3: Vector) -> Four:
    return d0 - d2, d1 + d2, d2 - d1, d1 - d3


@inline
def _of_products(m0: Vector, m1: Vector, m2: Vector, m3: Vector) -> tuple[Vector, Vector]:
    return m0 + m1 + m2, m1 - m2 - m3


@inline
def _store_four(target: Buffer, step: int, values: Four, count: int) -> None:
    store(target, 0, values[0], count)
    store(target, step, values[1], count)
    store(target, 2 * step, values[2], count)
    store(target, 3 * step, values[3], count)


@inline
def _row_of_taps(taps: Buffer, step: int, count: int) -> Four:
    return _of_taps(load(taps, 0, count), load(taps, step, count), load(taps, 2 * step, count))


@kernel
def _transform_weight(share: Share, sizes: Sizes, taps: Matrix, panels: Buffer) -> None:
    """Fills (panels, 4, 4, C, panel width), whose first 4 is along x."""
    width = panel_width(panels)
    tap_step = sizes.channels * taps.pitch
    step = sizes.channels * width
    for unit in range(share.start, share.stop):
        panel, channel = divmod(unit, sizes.channels)
        for lane in range(0, width, lanes(panels)):
            source = taps.data + (channel * taps.pitch + panel * width + lane)
            count = sizes.outputs - panel * width - lane
            top = _row_of_taps(source, tap_step, count)
            middle = _row_of_taps(source + 3 * tap_step, tap_step, count)
            bottom = _row_of_taps(source + 6 * tap_step, tap_step, count)
            into = panels + (panel * POSITIONS * step + channel * width + lane)
            _store_four(into, step, _of_taps(top[0], middle[0], bottom[0]), width)
            _store_four(into + 4 * step, step, _of_taps(top[1], middle[1], bottom[1]), width)
            _store_four(into + 8 * step, step, _of_taps(top[2], middle[2], bottom[2]), width)
            _store_four(into + 12 * step, step, _of_taps(top[3], middle[3], bottom[3]), width)


@inline
def _locate(sizes: Sizes, patch: int) -> tuple[int, int, int]:
    """The image, and the y and x of the first of the patch's 2×2 outputs."""
    line, column = divmod(patch, (sizes.out_width + 1) // 2)
    image, row = divmod(line, (sizes.out_height + 1) // 2)
    return image, 2 * row, 2 * column


@inline
def _row_of_inputs(sizes: Sizes, image: Buffer, y: int, x: int, count: int) -> Four:
    """From the four pixels that start at (y, x). Those beyond the image are 0."""
    step = sizes.channels
    row = image + (y * sizes.width + x) * step
    count = count if 0 <= y < sizes.height else 0
    d0 = load(row, 0, count if 0 <= x < sizes.width else 0)
    d1 = load(row, step, count if 0 <= x + 1 < sizes.width else 0)
    d2 = load(row, 2 * step, count if 0 <= x + 2 < sizes.width else 0)
    d3 = load(row, 3 * step, count if 0 <= x + 3 < sizes.width else 0)
    return _of_inputs(d0, d1, d2, d3)


@inline
def _transform_patch(sizes: Sizes, pixels: Buffer, patch: int, into: Buffer) -> None:
    """Fills (4, 4, C), whose first 4 is along x."""
    number, out_y, out_x = _locate(sizes, patch)
    y = out_y - sizes.padding_y
    x = out_x - sizes.padding_x
    step = sizes.channels
    for channel in range(0, step, lanes(pixels)):
        image = pixels + (number * sizes.height * sizes.width * step + channel)
        count = step - channel
        r0 = _row_of_inputs(sizes, image, y, x, count)
        r1 = _row_of_inputs(sizes, image, y + 1, x, count)
        r2 = _row_of_inputs(sizes, image, y + 2, x, count)
        r3 = _row_of_inputs(sizes, image, y + 3, x, count)
        _store_four(into + channel, step, _of_inputs(r0[0], r1[0], r2[0], r3[0]), count)
        _store_four(into + (4 * step + channel), step, _of_inputs(r0[1], r1[1], r2[1], r3[1]), count)
        _store_four(into + (8 * step + channel), step, _of_inputs(r0[2], r1[2], r2[2], r3[2]), count)
        _store_four(into + (12 * step + channel), step, _of_inputs(r0[3], r1[3], r2[3], r3[3]), count)


@inline
def _column_of_products(products: Buffer, column: int) -> tuple[Vector, Vector]:
    step = panel_width(products)
    first = products + 4 * column * step
    return _of_products(load(first, 0), load(first, step), load(first, 2 * step), load(first, 3 * step))


@inline
def _finish_patch(sizes: Sizes, epilogue: Epilogue, patch: int, first_channel: int, products: Buffer) -> None:
    """From (4, 4, panel width) products. An odd side of the output leaves its last patches half outside."""
    image, y, x = _locate(sizes, patch)
    outputs = sizes.outputs
    line = sizes.out_width * outputs
    has_right = x + 1 < sizes.out_width
    has_below = y + 1 < sizes.out_height
    for lane in range(0, min(panel_width(products), outputs - first_channel), lanes(products)):
        c0 = _column_of_products(products + lane, 0)
        c1 = _column_of_products(products + lane, 1)
        c2 = _column_of_products(products + lane, 2)
        c3 = _column_of_products(products + lane, 3)
        top = _of_products(c0[0], c1[0], c2[0], c3[0])
        bottom = _of_products(c0[1], c1[1], c2[1], c3[1])
        channel = first_channel + lane
        at = (image * sizes.out_height + y) * line + x * outputs + channel
        finish(epilogue, top[0], at, channel, outputs - channel)
        if has_right:
            finish(epilogue, top[1], at + outputs, channel, outputs - channel)
        if has_below:
            finish(epilogue, bottom[0], at + line, channel, outputs - channel)
        if has_right and has_below:
            finish(epilogue, bottom[1], at + line + outputs, channel, outputs - channel)


@kernel
def _convolve(
    share: Share, sizes: Sizes, pixels: Buffer, panels: Buffer, epilogue: Epilogue, patches: Matrix, products: Matrix
) -> None:
    """Transforms a tile of patches; then, for each panel of outputs, multiplies them and transforms the products."""
    channels = sizes.channels
    width = panel_width(panels)
    step = channels * width
    for first in range(share.start, share.stop, share.tile):
        count = min(share.tile, share.stop - first)
        for row in range(count):
            _transform_patch(sizes, pixels, first + row, patches.data + row * patches.pitch)
        for channel in range(0, sizes.outputs, width):
            for position in range(POSITIONS):
                left = Left(patches.data + position * channels, row_stride=patches.pitch, depth_stride=1)
                right = panels + (channel * POSITIONS * channels + position * step)
                into = Matrix(products.data + position * width, products.pitch)
                multiply(left, right, step, into, count, channels, width, OVERWRITE)
            for row in range(count):
                _finish_patch(sizes, epilogue, first + row, channel, products.data + row * products.pitch)
