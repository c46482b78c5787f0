"""Every public operator's smallest call, beside the least that a call of torch's own costs."""

import functools
from typing import Any

import torch

from driveops.bench import stock
from driveops.bench.samples import all_samples
from driveops.bench.workload import Function, Peer, Workload
from driveops.core.catalogue import CATALOGUE
from driveops.ops._shared.samples import Samples


def _add_and_relu(*_: Any) -> Function:
    x, y = torch.randn(2, 4, 16)
    return lambda *_: stock.add_relu(x, y)


YARDSTICK = Peer("eager add and ReLU", _add_and_relu, trains=False, checked=False, yardstick=True)


def _smallest(samples: Samples) -> Workload:
    with torch.random.fork_rng(devices=[]):
        names = tuple(samples.small(1))

    @functools.wraps(samples.function)
    def by_position(*arguments: Any) -> Any:
        return samples.function(**dict(zip(names, arguments, strict=True)))

    return Workload(
        by_position,
        "tiny sample",
        lambda: tuple(samples.small(1).values()),
        (YARDSTICK,),
        ("forward",),
        coordinates=tuple(at for at, name in enumerate(names) if name in samples.coordinates),
    )


_FIRST_OF_EACH = {samples.name: samples for samples in reversed(all_samples()) if samples.name in CATALOGUE}
WORKLOADS = [_smallest(samples) for samples in reversed(_FIRST_OF_EACH.values())]
