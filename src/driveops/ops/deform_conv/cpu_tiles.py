"""Writing a finished tile to the output."""

from driveops.cpu.kernel import helper
from driveops.cpu.layout import transpose
from driveops.cpu.matmul import Matrix
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer
from driveops.ops.deform_conv.geometry import Geometry


@helper
def write_tile(
    g: Geometry, sums: Matrix, first: int, count: int, channel: int, width: int, output: Buffer, channels_last: int
) -> None:
    """`sums` is (count, width): pixels from `first` of all N·Ho·Wo, and output channels from `channel`."""
    if channels_last:
        for row in range(count):
            copy_row(sums.data + row * sums.pitch, output + ((first + row) * g.out_channels + channel), width)
        return
    done = 0
    while done < count:
        image, pixel = divmod(first + done, g.pixels)
        in_image = min(count - done, g.pixels - pixel)
        into = output + ((image * g.out_channels + channel) * g.pixels + pixel)
        transpose(sums.data + done * sums.pitch, sums.pitch, into, g.pixels, in_image, width)
        done += in_image
