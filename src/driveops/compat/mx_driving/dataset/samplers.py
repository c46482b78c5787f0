"""Each rank works out the same order for an epoch, and takes its part. All parts have one length."""

import abc
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import distributed
from torch.utils.data import Sampler

from driveops.compat.mx_driving.dataset.buckets import split_evenly, split_every


class DynamicSampler(abc.ABC):
    @abc.abstractmethod
    def bucket_arange(self, *args: Any, **kwargs: Any) -> list[int]:
        """This epoch's order of all samples."""


class DynamicDistributedSampler(Sampler[Any], DynamicSampler):
    """Each rank takes one block of the order. So its batches are alike within, but unlike the other ranks'."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        local_rank: int | None = None,
        local_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        buckets = getattr(dataset, "buckets", None)
        for each in buckets if isinstance(buckets, list) else [buckets]:
            if not isinstance(each, list):
                raise ValueError(f"dataset.buckets must be a list of lists, got a {type(each).__name__} in its place")
        if (num_replicas is None or rank is None) and not distributed.is_available():
            raise RuntimeError("num_replicas and rank must be given, since this torch has no torch.distributed")
        self.num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must be from 0 to num_replicas − 1 = {self.num_replicas - 1}, got {self.rank}")
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self.num_samples = math.ceil(len(dataset) / self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[Any]:
        start = self.rank * self.num_samples
        return iter(_cycled(self._order(), self.total_size)[start : start + self.num_samples])

    def bucket_arange(self) -> list[int]:
        return _joined(self._shuffled_buckets(self._generator()).values())

    def _order(self) -> list[int]:
        order = list(self.bucket_arange()) if self.shuffle else _joined(self.dataset.buckets)
        if len(order) > len(self.dataset) + self.num_replicas - 1 or (self.num_samples and not order):
            raise ValueError(f"dataset.buckets must hold the {len(self.dataset)} samples, got {len(order)}")
        return order

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed + self.epoch)

    def _shuffled_buckets(self, generator: torch.Generator) -> dict[int, list[int]]:
        """Each under its number. Both the buckets and their samples are in random order."""
        buckets = self.dataset.buckets
        return {number: _shuffled(buckets[number], generator) for number in _shuffled(range(len(buckets)), generator)}


class ReplicasDistributedSampler(DynamicDistributedSampler):
    """In each step, the ranks get samples from one bucket, or from neighbouring ones."""

    def bucket_arange(self) -> list[int]:
        """The ranks' samples, one rank after another. If they cannot all have as many, the first have one more."""
        generator = self._generator()
        buckets = self._shuffled_buckets(generator)
        steps = split_every(_joined(buckets[number] for number in sorted(buckets)), self.num_replicas)
        places = _shuffled(range(self.num_replicas), generator)
        # Where the buckets are the steps, their order serves, which makes this epoch the same as mx_driving's.
        numbers = list(buckets) if len(steps) == len(buckets) else _shuffled(range(len(steps)), generator)
        # A short step in the middle would put the ranks out of step for the rest of the epoch.
        short = steps.pop() if steps and len(steps[-1]) < self.num_replicas else []
        whole = [steps[number] for number in numbers if number < len(steps)]
        return _joined([step[place] for step in whole] + short[rank : rank + 1] for rank, place in enumerate(places))

    def __iter__(self) -> Iterator[Any]:
        if not self.shuffle:
            return super().__iter__()
        parts = split_evenly(self._order(), self.num_replicas)
        last_step = [part[-1] for part in parts if part and len(part) == len(parts[0])]
        own = parts[self.rank]
        if len(own) < len(parts[0]):
            own.append(last_step[self.rank % len(last_step)])
        return iter(_cycled(own, self.num_samples))


class AgentDynamicBatchSampler(DynamicDistributedSampler):
    """The order is dealt out in turn, so the ranks go through each bucket together."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, shuffle=shuffle, seed=seed)
        self.drop_last = drop_last
        if drop_last:
            self.num_samples = len(dataset) // self.num_replicas
            self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[Any]:
        """As in mx_driving, each number is a tensor."""
        own = _cycled(self._order(), self.total_size)[self.rank :: self.num_replicas]
        return iter(torch.tensor(own, dtype=torch.int64, device="cpu"))


def _shuffled(items: Any, generator: torch.Generator) -> list[Any]:
    return [items[place] for place in torch.randperm(len(items), generator=generator, device="cpu").tolist()]


def _joined(lists: Any) -> list[int]:
    return list(itertools.chain.from_iterable(lists))


def _cycled(items: list[int], length: int) -> list[int]:
    return list(itertools.islice(itertools.cycle(items), length))
