from torch import Tensor

from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.core.catalogue import publish
from driveops.core.checks import IntOrInts
from driveops.core.torch_private import inlined_or_untraced
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops.sparse import maps, ordering
from driveops.ops.sparse import tied_maxima as tied_maxima  # A saved program may name its operator.
from driveops.ops.sparse.convolution import (
    CONVOLUTION,
    ORDERED_CONVOLUTION,
    convolve,
    trains,
)
from driveops.ops.sparse.pooling import POOLING, average
from driveops.ops.sparse.sites import Sites
from driveops.ops.sparse.tensor import SparseTensor, check_sparse, on_sites
from driveops.ops.sparse.window import Window, centred_window, make_window, pooling_window, transposed_grid

_WEIGHT_LAYOUTS = {1: "(k, C, Cout)", 2: "(kx, ky, C, Cout)", 3: "(kx, ky, kz, C, Cout)"}


def submanifold_conv3d(
    x: SparseTensor, weight: Tensor, bias: Tensor | None = None, dilation: IntOrInts = 1
) -> SparseTensor:
    """A centred convolution that is read at the input's own cells, in their order.

    Under autocast the features, `weight` and `bias` take the autocast dtype.

    Args:
        weight: (kx, ky, kz, C, Cout). Tap ⌊k/2⌋ is the centre.
        bias: (Cout,).
    """
    return submanifold_conv(3, x, weight, bias, dilation)


def sparse_conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
) -> SparseTensor:
    """`torch.conv3d`, read at every cell whose window holds an active one. Arguments are as for `submanifold_conv3d`.

    The result's cells are sorted by batch, then x, y and z.
    """
    return strided_conv(3, x, weight, bias, stride, padding, dilation)


def sparse_conv_transpose3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
) -> SparseTensor:
    """`torch.conv_transpose3d`, read at every cell that an active one reaches. These are sorted.

    `weight` and `bias` are as for `submanifold_conv3d`. No inverse layer can undo an earlier one after this.
    """
    return transposed_conv(3, x, weight, bias, stride, padding, output_padding, dilation)


def sparse_inverse_conv3d(x: SparseTensor, weight: Tensor, bias: Tensor | None = None) -> SparseTensor:
    """The transposed convolution that returns to the cells before the latest `sparse_conv3d` or pooling not yet undone.

    It has that layer's stride, padding and dilation, and `weight` must have its kernel size.
    """
    return inverse_conv(3, x, weight, bias)


def sparse_max_pool3d(
    x: SparseTensor,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
) -> SparseTensor:
    """The maximum of the active cells in each window, at the cells of `sparse_conv3d`. Autocast casts nothing.

    The stride defaults to the kernel size. NaN counts as the largest value; the first of equals gets the gradient.
    """
    return max_pool(3, x, kernel_size, stride, padding, dilation)


def sparse_avg_pool3d(
    x: SparseTensor,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
) -> SparseTensor:
    """As `sparse_max_pool3d`, with the mean of the active cells in each window. The others do not count."""
    return avg_pool(3, x, kernel_size, stride, padding, dilation)


# The same layers for any number of axes.


def submanifold_conv(
    axes: int,
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    dilation: IntOrInts,
    epilogue: Epilogue | None = None,
) -> SparseTensor:
    window = centred_window(_kernel_size(axes, weight, bias), dilation, axes)
    return _convolve_own_sites(_sites(axes, x), x.features, weight.flatten(0, -3), bias, window, epilogue)


def strided_conv(
    axes: int,
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: IntOrInts,
    padding: IntOrInts,
    dilation: IntOrInts,
    epilogue: Epilogue | None = None,
) -> SparseTensor:
    window = make_window(_kernel_size(axes, weight, bias), stride, padding, dilation, axes)
    return _convolve(x, weight, bias, *_sites(axes, x).strided(window), epilogue)


def transposed_conv(
    axes: int,
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: IntOrInts,
    padding: IntOrInts,
    output_padding: IntOrInts,
    dilation: IntOrInts,
    epilogue: Epilogue | None = None,
) -> SparseTensor:
    window = make_window(_kernel_size(axes, weight, bias), stride, padding, dilation, axes)
    sites = _sites(axes, x)
    extra = checks.integers("output_padding", output_padding, axes, minimum=0)
    return _convolve(x, weight, bias, *sites.transposed(window, transposed_grid(x.grid_size, window, extra)), epilogue)


def inverse_conv(
    axes: int, x: SparseTensor, weight: Tensor, bias: Tensor | None, epilogue: Epilogue | None = None
) -> SparseTensor:
    kernel = _kernel_size(axes, weight, bias)
    sites = _sites(axes, x)
    origin = sites.origin
    if origin is None:
        raise ValueError(f"x must come from sparse_conv{axes}d or from pooling, but has no such layer left to undo")
    if kernel != origin.window.kernel:
        raise ValueError(
            f"weight must have the kernel size {origin.window.kernel} of the layer it undoes, got {kernel}"
        )
    return _convolve(x, weight, bias, *sites.inverse(origin), epilogue)


def max_pool(
    axes: int,
    x: SparseTensor,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    dilation: IntOrInts,
) -> SparseTensor:
    sites, table = _sites(axes, x).strided(pooling_window(kernel_size, stride, padding, dilation, axes))
    return on_sites(POOLING.call(x.features, table), sites)


def avg_pool(
    axes: int,
    x: SparseTensor,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    dilation: IntOrInts,
) -> SparseTensor:
    sites, table = _sites(axes, x).strided(pooling_window(kernel_size, stride, padding, dilation, axes))
    return on_sites(average(x.features, table), sites)


def _sites(axes: int, x: SparseTensor) -> Sites:
    check_sparse(x=x)
    if len(x.grid_size) != axes:
        raise ValueError(f"x must have a {axes}-D grid, got the grid_size {x.grid_size}")
    return x._sites


def _kernel_size(axes: int, weight: Tensor, bias: Tensor | None) -> tuple[int, ...]:
    checks.tensors(weight=weight)
    checks.optional_tensors(bias=bias)
    checks.rank("weight", weight, axes + 2, _WEIGHT_LAYOUTS[axes])
    # Tracers must see these as constants, since a map is found by them.
    return tuple([len(range(size)) for size in weight.shape[:axes]])


@inlined_or_untraced
def _convolve(
    x: SparseTensor, weight: Tensor, bias: Tensor | None, sites: Sites, table: Tensor, epilogue: Epilogue | None
) -> SparseTensor:
    return on_sites(convolve(x.features, weight.flatten(0, -3), bias, table, epilogue=epilogue), sites)


@inlined_or_untraced
def _convolve_own_sites(
    sites: Sites, features: Tensor, weight: Tensor, bias: Tensor | None, window: Window, epilogue: Epilogue | None
) -> SparseTensor:
    sites, table = sites.submanifold(window)
    found = None
    if is_on_gpu(features):
        sites, found = sites.ordered(window, trains(features, weight))
    return on_sites(convolve(features, weight, bias, table, found, epilogue), sites)


_ON_A_GPU = (maps.TRANSPOSE, ordering.ORDER, ORDERED_CONVOLUTION)
publish(submanifold_conv3d, main=CONVOLUTION, helpers=(maps.NEIGHBOURS, *_ON_A_GPU))
publish(
    sparse_conv3d, sparse_conv_transpose3d, main=CONVOLUTION, helpers=(maps.OUTPUT_CELLS, maps.NEIGHBOURS, *_ON_A_GPU)
)
publish(sparse_inverse_conv3d, main=CONVOLUTION, helpers=(maps.NEIGHBOURS, *_ON_A_GPU))
publish(sparse_max_pool3d, main=POOLING, helpers=(maps.OUTPUT_CELLS, maps.NEIGHBOURS))
publish(sparse_avg_pool3d, main=SUM_LINKS, helpers=(maps.OUTPUT_CELLS, maps.NEIGHBOURS))
