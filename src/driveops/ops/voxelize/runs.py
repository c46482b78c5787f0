"""Grouping points by their voxels' integer keys."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


class Runs(NamedTuple):
    """N keys in sorted order, where the points of each of V voxels form a run."""

    keys: Tensor  # (V,)
    starts: Tensor  # (V,), each run's first place in `order`.
    order: Tensor  # (N,), the stable sort's indices.


def find_runs(keys: Tensor) -> Runs:
    """Of (N,) keys. A negative one is in no run."""
    keys, order = keys.sort(stable=True)
    previous = functional.pad(keys, (1, 0), value=-1)[:-1]
    starts = ((keys >= 0) & (keys != previous)).nonzero()[:, 0]
    return Runs(keys[starts], starts, order)
