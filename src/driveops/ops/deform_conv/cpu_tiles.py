"""Writing a finished tile to the output, with the residual and the ReLU that may follow."""

from typing import NamedTuple

from torch import Tensor

from driveops.core.tensors import dense_image
from driveops.cpu import layout
from driveops.cpu.kernel import helper, inline
from driveops.cpu.layout import transpose
from driveops.cpu.matmul import Matrix
from driveops.cpu.vector import Buffer, lanes, load, store, where
from driveops.ops.deform_conv.geometry import Geometry


class Epilogue(NamedTuple):
    """What becomes of the sums. Tensors here, buffers in a kernel."""

    output: Buffer  # (N, Cout, Ho, Wo), dense.
    residual: Buffer  # Laid out like the output.
    channels_last: bool
    has_residual: bool
    relu: bool


def make_epilogue(output: Tensor, residual: Tensor | None, relu: bool) -> Epilogue:
    channels_last = layout.is_rows(output)
    added = output if residual is None else dense_image(residual, channels_last)  # One kernel serves with and without.
    return Epilogue(output, added, channels_last, residual is not None, relu)  # type: ignore[arg-type]


@helper
def write_tile(
    sizes: Geometry, sums: Matrix, first: int, count: int, channel: int, width: int, epilogue: Epilogue, spare: Matrix
) -> None:
    """`sums` is (count, width): pixels from `first` of all N·Ho·Wo, and output channels from `channel`.

    With a residual, `spare` is as large. Both are overwritten.
    """
    if epilogue.channels_last:
        for row in range(count):
            at = (first + row) * sizes.out_channels + channel
            _finish_row(epilogue, sums.data + row * sums.pitch, epilogue.residual + at, epilogue.output + at, width)
        return
    done = 0
    while done < count:
        image, pixel = divmod(first + done, sizes.pixels)
        in_image = min(count - done, sizes.pixels - pixel)
        at = (image * sizes.out_channels + channel) * sizes.pixels + pixel
        if epilogue.has_residual:
            transpose(epilogue.residual + at, sizes.pixels, spare.data, spare.pitch, width, in_image)
        if epilogue.has_residual or epilogue.relu:
            for row in range(in_image):
                totals = sums.data + (done + row) * sums.pitch
                _finish_row(epilogue, totals, spare.data + row * spare.pitch, totals, width)
        transpose(sums.data + done * sums.pitch, sums.pitch, epilogue.output + at, sizes.pixels, in_image, width)
        done += in_image


@inline
def _finish_row(epilogue: Epilogue, sums: Buffer, residual: Buffer, target: Buffer, width: int) -> None:
    for channel in range(0, width, lanes(sums)):
        values = load(sums, channel)
        if epilogue.has_residual:
            values += load(residual, channel, width - channel)
        if epilogue.relu:
            values = where(values < 0, 0.0, values)  # NaN stays.
        store(target, channel, values, width - channel)
