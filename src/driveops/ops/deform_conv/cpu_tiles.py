"""Writing a finished tile to the output."""

from driveops.cpu.kernel import helper
from driveops.cpu.layout import transpose
from driveops.cpu.matmul import Matrix
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer
from driveops.ops.deform_conv.geometry import Geometry


@helper
def write_tile(
    sizes: Geometry, sums: Matrix, first: int, count: int, channel: int, width: int, output: Buffer, channels_last: int
) -> None:
    """`sums` is (count, width): pixels from `first` of all N·Ho·Wo, and output channels from `channel`."""
    if channels_last:
        for row in range(count):
            copy_row(sums.data + row * sums.pitch, output + ((first + row) * sizes.out_channels + channel), width)
        return
    done = 0
    while done < count:
        image, pixel = divmod(first + done, sizes.pixels)
        in_image = min(count - done, sizes.pixels - pixel)
        into = output + ((image * sizes.out_channels + channel) * sizes.pixels + pixel)
        transpose(sums.data + done * sums.pitch, sums.pitch, into, sizes.pixels, in_image, width)
        done += in_image
