"""The ways to run a convolution, and their blocks: PIXELS pixels, CHANNELS input channels and OUTPUTS output channels.

A block of channels lies within one offset group. For a product it lies within one segment: a run of channels that share
both a group and an offset group.
"""

from typing import Any, Literal, NamedTuple

from torch import Tensor

from driveops.core.gpu_plan import LEAST_DOT, THREADS, Launch, block_for, has_matrix_units, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.ops.deform_conv import geometry
from driveops.ops.deform_conv.geometry import Geometry

CHUNK_BYTES = 128 << 20  # Of the columns of one chunk, or of its sorted corners.
PIXELS = 64

_A100 = 80
_HOPPER = 90
_SORTING_BYTES = 160  # For the four corners of a sample: keys, factors, their order and the sort's own buffers.
_ROOMY = 128 * 1024  # Bytes of shared memory, as data-centre GPUs have.
_SMALLEST_PART = 256  # Pixels that the weight gradient sums separately.
_PROGRAMS_PER_CORE = 2  # What the parts aim for.


class Choice(NamedTuple):
    """A candidate.

    Attributes:
        form: "columns" stores the samples of a chunk of pixels and leaves the products to torch. "fused" multiplies
            them where they are made, and "depthwise" needs no matrix product.
        pixels: Of a block of the fused forward kernel.
    """

    form: Literal["columns", "fused", "depthwise"]
    pixels: int = PIXELS


COLUMNS = Choice("columns")
FUSED = Choice("fused")
FUSED_LARGE = Choice("fused", 2 * PIXELS)
DEPTHWISE = Choice("depthwise")


class Layer(NamedTuple):
    """What is compiled into the kernels, so that they divide by constants and Triton sees which loads are aligned."""

    channels: int
    out_channels: int
    kernel_height: int
    kernel_width: int
    taps: int
    groups: int
    offset_groups: int
    group_channels: int
    group_outputs: int
    offset_channels: int  # Of one offset group.
    segment: int


def layer_of(sizes: Geometry) -> Layer:
    kernel = (sizes.kernel_height, sizes.kernel_width)
    return _layer(sizes.channels, sizes.out_channels, kernel, sizes.groups, sizes.offset_groups, sizes.segment)


@cached
def _layer(
    channels: int, outputs: int, kernel: tuple[int, int], groups: int, offset_groups: int, segment: int
) -> Layer:
    return Layer(
        channels,
        outputs,
        *kernel,
        taps=kernel[0] * kernel[1],
        groups=groups,
        offset_groups=offset_groups,
        group_channels=channels // groups,
        group_outputs=outputs // groups,
        offset_channels=channels // offset_groups,
        segment=segment,
    )


def forward_candidates(platform: Platform, input: Tensor, *rest: Any) -> list[Choice]:
    """The fused form spares writing and reading K times the input, but needs matrix instructions to keep up."""
    sizes = geometry.of_convolution(input, *rest)
    if sizes.is_depthwise or not has_matrix_units(platform, input):
        return backward_candidates(platform, input, *rest)
    if platform.capability == 0 or _is_data_centre_blackwell(platform):
        return [COLUMNS, FUSED]
    if platform.fast_memory < _ROOMY or sizes.out_channels // sizes.groups < 128:
        return [FUSED, COLUMNS]
    # Twice the pixels halve the loads of the weights, but only a large batch then fills the device.
    return [FUSED, COLUMNS, FUSED_LARGE]


def backward_candidates(platform: Platform, input: Tensor, *rest: Any) -> list[Choice]:
    """Columns come first, since they read the corners once for all gradients, and the fused kernels twice."""
    sizes = geometry.of_convolution(input, *rest)
    if sizes.is_depthwise:
        return [DEPTHWISE, COLUMNS]
    # Without matrix instructions `tl.dot` has a chance only against the thin products of groups.
    return [COLUMNS, FUSED] if sizes.groups > 1 or has_matrix_units(platform, input) else [COLUMNS]


def deform_conv2d(platform: Platform, input: Tensor, *rest: Any) -> Launch:
    """The first candidate's first launch."""
    sizes = geometry.of_convolution(input, *rest)
    layer = layer_of(sizes)
    pixels = sizes.batch * sizes.pixels
    choice = forward_candidates(platform, input, *rest)[0]
    if choice.form == "columns":
        return for_columns(layer, min(pixels, chunk_pixels(layer, pixels, input.itemsize)))
    if choice.form == "depthwise":
        return for_pixels(layer, pixels)
    return for_outputs(platform, layer, pixels, input.itemsize, choice.pixels)


def deform_unfold(platform: Platform, *arguments: Any) -> Launch:
    sizes = geometry.of_unfold(*arguments)
    return for_columns(layer_of(sizes), sizes.batch * sizes.pixels)


def chunk_pixels(layer: Layer, pixels: int, itemsize: int, sorts: bool = False) -> int:
    """The size of the fewest even chunks that stay within CHUNK_BYTES, or one pixel if that is larger."""
    slot_bytes = max(layer.channels * itemsize, _SORTING_BYTES * layer.offset_groups if sorts else 1)
    most = max(1, CHUNK_BYTES // (layer.taps * slot_bytes))
    return ceil_div(pixels, max(1, ceil_div(pixels, most)))


def for_columns(layer: Layer, pixels: int) -> Launch:
    """`sample_columns`."""
    slots, channels = _sampling_block(layer)
    return launch(ceil_div(pixels * layer.taps, slots) * layer.offset_groups, SLOTS=slots, CHANNELS=channels)


def for_pixels(layer: Layer, pixels: int) -> Launch:
    """`convolve_depthwise` and `collect_input`, whose programs each own a block of an image."""
    block, channels = _sampling_block(layer)
    programs = ceil_div(pixels, block) * layer.offset_groups * ceil_div(layer.offset_channels, channels)
    return launch(programs, PIXELS=block, CHANNELS=channels)


def for_finishing(layer: Layer, pixels: int) -> Launch:
    """`finish_product`."""
    outputs = block_for(layer.out_channels, largest=32)
    return launch(ceil_div(pixels, PIXELS) * ceil_div(layer.out_channels, outputs), PIXELS=PIXELS, OUTPUTS=outputs)


def for_column_gradients(platform: Platform, layer: Layer, pixels: int) -> Launch:
    """`differentiate_columns`. Each pixel that a thread has costs it the registers of four corners."""
    run = _atomic_run(platform)
    channels = block_for(layer.offset_channels, largest=32)
    block = min(PIXELS, THREADS * max(run, 2) // channels)
    programs = ceil_div(pixels, block) * layer.offset_groups * layer.taps
    return launch(programs, all_registers=run > 1, PIXELS=block, CHANNELS=channels, RUN=run)


def for_outputs(platform: Platform, layer: Layer, pixels: int, itemsize: int, block: int) -> Launch:
    """`convolve`. With PIXELS pixels, two programs fit a multiprocessor, and one samples while the other multiplies."""
    outputs = _widest_outputs(platform, layer)
    # On an A100 the operands take registers too, and two programs of eight warps would not fit.
    is_crowded = platform.capability == _A100 and outputs == 256 and block == PIXELS
    warps = 8 if outputs >= 128 and not is_crowded else 4
    return launch(
        ceil_div(pixels, block) * layer.groups * ceil_div(layer.group_outputs, outputs),
        warps=warps,
        stages=3 if _may_pipeline(platform) else 1,
        all_registers=block > PIXELS or is_crowded,
        PIXELS=block,
        CHANNELS=block_for(layer.segment, 64 // itemsize, LEAST_DOT),
        OUTPUTS=outputs,
    )


def for_samples(platform: Platform, layer: Layer, pixels: int, itemsize: int) -> Launch:
    """`differentiate_product`. Only sm_90 keeps the incoming gradient in shared memory, and so has room for more."""
    is_hopper = platform.capability == _HOPPER
    block = PIXELS if is_hopper else PIXELS // 2
    return launch(
        ceil_div(pixels, block) * layer.offset_groups * layer.taps,
        warps=8,
        stages=2 if is_hopper else 1,
        all_registers=True,
        PIXELS=block,
        CHANNELS=block_for(layer.segment, 64 // itemsize, LEAST_DOT),
        OUTPUTS=block_for(layer.group_outputs, 512 // itemsize, LEAST_DOT),
        RUN=_atomic_run(platform),
    )


def for_weights(platform: Platform, layer: Layer, pixels: int, itemsize: int) -> tuple[Launch, int]:
    """`sum_weight_parts`, and how many parts of the pixels it sums separately so as to occupy the GPU."""
    channels = block_for(layer.segment, 64, LEAST_DOT)
    outputs = _widest_outputs(platform, layer)
    channel_blocks = layer.channels // layer.segment * ceil_div(layer.segment, channels)
    programs_per_part = layer.taps * channel_blocks * ceil_div(layer.group_outputs, outputs)
    parts = max(1, min(_PROGRAMS_PER_CORE * platform.matrix_cores // programs_per_part, pixels // _SMALLEST_PART))
    warps = 8 if outputs >= 128 else 4
    plan = launch(parts * programs_per_part, warps=warps, PIXELS=64 // itemsize, CHANNELS=channels, OUTPUTS=outputs)
    return plan, parts


def _widest_outputs(platform: Platform, layer: Layer) -> int:
    """Each block of outputs samples the input again, so these are as wide as the registers allow."""
    return block_for(layer.group_outputs, 256 if platform.fast_memory >= _ROOMY else 128, LEAST_DOT)


def _sampling_block(layer: Layer) -> tuple[int, int]:
    """Its pixels and channels. With fewer pixels than threads, each thread locates its own samples and shares none."""
    channels = block_for(layer.offset_channels, largest=64)
    return min(PIXELS, 1024 // channels), channels


def _atomic_run(platform: Platform) -> int:
    """The floats of one atomic addition, which take most of a backward pass.

    A thread that held more in a row would add them one by one, and its warp would visit each sector several times.
    """
    return 4 if platform.capability >= _HOPPER else 1


def _is_data_centre_blackwell(platform: Platform) -> bool:
    return 100 <= platform.capability < 120


def _may_pipeline(platform: Platform) -> bool:
    """Triton's pipelined products are reported to race on sm_100 and sm_103 (triton-lang/triton 9871 and 10590)."""
    return platform.capability >= 80 and not _is_data_centre_blackwell(platform)
