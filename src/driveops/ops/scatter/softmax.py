from torch import Tensor

from driveops.ops._shared.links.gathering import gather_rows
from driveops.ops.scatter.op import scatter_add, scatter_max


def scatter_softmax(src: Tensor, index: Tensor, epsilon: float) -> Tensor:
    """The softmax among the rows of (N, C) that have the same (N,) index, which may be any integer.

    `epsilon` is added to each denominator.
    """
    distinct, group = index.long().unique(return_inverse=True)
    maxima = scatter_max(src.detach(), group, len(distinct)).values
    powers = (src - gather_rows(maxima, group)).exp()
    sums = scatter_add(powers, group, len(distinct))
    return powers / (gather_rows(sums, group) + epsilon)
