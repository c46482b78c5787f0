"""From sorted batch vectors to stacked scans."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype


class _Order(NamedTuple):
    """What tells whether a batch vector is valid."""

    last: int
    least_step: int  # From one number to the next, starting at 0.


def as_points(name: str, tensor: Tensor) -> Tensor:
    """(N, F) in f32 or f64, with F at least 2."""
    checks.tensors(**{name: tensor})
    if tensor.dim() == 0 or tensor.is_complex():
        raise ValueError(f"{name} must be (N, F) real numbers, got {tuple(tensor.shape)} of {tensor.dtype}")
    if tensor.dim() == 2 and tensor.shape[1] >= 2 and tensor.dtype in (torch.float32, torch.float64):
        return tensor.detach()
    dtype = compute_dtype(tensor.dtype) if tensor.is_floating_point() else torch.float64
    points = tensor.detach().reshape(len(tensor), math.prod(tensor.shape[1:])).to(dtype)
    return points if points.shape[1] >= 2 else torch.nn.functional.pad(points, (0, 2 - points.shape[1]))


def count_points(batch_size: int | None, **batches: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """The (B,) counts of the scans, for each named pair of points and their batch vector.

    Points without a vector are one scan. Given the `batch_size`, a GPU neither waits for the vectors nor checks them.
    """
    given = {}
    for name, (points, batch) in batches.items():
        if batch is not None:
            checks.tensors(**{name: batch})
            checks.dtype(name, batch, checks.INTEGERS)
            checks.shape(name, batch, (len(points),), "(N,)")
            checks.same_device("the cloud", points, **{name: batch})
            if len(batch):
                given[name] = batch
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size, minimum=1)
    runs = {name: batch.unique_consecutive(return_counts=True) for name, batch in given.items() if not batch.is_cuda}
    if runs:
        batch_size = _checked_size({name: _order_of(scans.tolist()) for name, (scans, _) in runs.items()}, batch_size)
    elif batch_size is None:
        batch_size = _checked_size(_orders_in_one_wait(given), None) if given else 1
    checks.fits_memory("batch_size, or the last of a batch vector,", 32 * batch_size)

    counts = []
    for name, (points, batch) in batches.items():
        if name in runs:
            scans, lengths = runs[name]
            counts.append(_with_empty_scans(scans, lengths, batch_size))
        elif batch is not None:
            numbers = torch.arange(batch_size + 1, device=points.device)
            counts.append(torch.searchsorted(batch.contiguous(), numbers).diff())
        elif batch_size == 1 or not given:
            counts.append((torch.arange(batch_size, device=points.device) == 0) * len(points))
        else:
            raise ValueError(f"{name} must be given, since the other batch vector has {batch_size} elements")
    return counts


def _order_of(scans: list[int]) -> _Order:
    return _Order(scans[-1], min(later - earlier for earlier, later in itertools.pairwise([0, *scans])))


def _orders_in_one_wait(batches: dict[str, Tensor]) -> dict[str, _Order]:
    pairs = [(batch[-1], batch.diff(prepend=batch.new_zeros(1)).min()) for batch in batches.values()]
    numbers = torch.stack([number for pair in pairs for number in pair]).view(-1, 2).tolist()
    return {name: _Order(*pair) for name, pair in zip(batches, numbers, strict=True)}


def _checked_size(orders: dict[str, _Order], batch_size: int | None) -> int:
    if batch_size is None:
        batch_size = max(order.last for order in orders.values()) + 1
    for name, (last, least_step) in orders.items():
        if least_step < 0:
            raise ValueError(f"{name} must be sorted and not negative, got a step of {least_step}")
        if last >= batch_size:
            raise ValueError(f"{name} must be below batch_size = {batch_size}, got {last}")
    return batch_size


def _with_empty_scans(scans: Tensor, counts: Tensor, batch_size: int) -> Tensor:
    """From the counts of the scans that have points."""
    return counts if len(counts) == batch_size else counts.new_zeros(batch_size).index_put_((scans,), counts)
