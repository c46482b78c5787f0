"""Mixins that sort a data set by cost, and cut that order into buckets."""

import abc
import json
import os
import uuid
from typing import Any

import torch

_AGENTS_IN_A_CLUSTER = 10


class DynamicDataset(abc.ABC):
    # Class attributes too, since data sets with two bases seldom call this `__init__`.
    sorted_ids: Any = None
    buckets: Any = None

    def __init__(self) -> None:
        self.sorted_ids = None
        self.buckets = None

    @abc.abstractmethod
    def sorting(self, *args: Any, **kwargs: Any) -> Any:
        """Sets `sorted_ids` to the samples' numbers, by cost."""

    @abc.abstractmethod
    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Returns lists of samples of similar cost, for the caller to store as `buckets`."""


class UniformBucketingDynamicDataset(DynamicDataset):
    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the keyword `num_buckets`."""
        return split_evenly(self.sorted_ids, _positive("num_buckets", kwargs))


class CapacityBucketingDynamicDataset(DynamicDataset):
    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the keyword `bucket_capacity`."""
        return split_every(self.sorted_ids, _positive("bucket_capacity", kwargs))


class PointCloudDynamicDataset(CapacityBucketingDynamicDataset):
    """For OpenPCDet's data sets, whose `infos` then need a `voxel_num`."""

    infos: list[Any]

    def sorting(self) -> None:
        self.infos.sort(key=lambda info: info["voxel_num"], reverse=True)
        self.sorted_ids = list(range(len(self.infos)))


class AgentDynamicDataset(UniformBucketingDynamicDataset):
    """For QCNet's data set, which has these attributes."""

    split: str
    processed_dir: str
    get: Any
    _num_samples: int

    def get_agents_num(self) -> None:
        """Reads every training sample once, and keeps the counts in a file."""
        if self.split != "train":
            return
        path = os.path.join(self.processed_dir, "train_agents_num.json")
        if os.path.exists(path):
            with open(path) as file:
                self.agents_num = json.load(file)
            return
        self.agents_num = [int(self.get(sample)["agent"]["num_nodes"]) for sample in range(self._num_samples)]
        # Every rank comes here, and none must read a file that another has half written.
        draft = f"{path}.{uuid.uuid4().hex}"
        with open(draft, "w") as file:
            json.dump(self.agents_num, file)
        os.replace(draft, path)

    def sorting(self) -> None:
        if len(self.agents_num) < self._num_samples:
            raise ValueError(f"agents_num must hold {self._num_samples} counts, got {len(self.agents_num)}")
        self.indice = torch.arange(self._num_samples)
        self.agents_indices = torch.as_tensor(self.agents_num)[self.indice]
        self.clusters = self.agents_indices // _AGENTS_IN_A_CLUSTER
        self.sorted_clusters, self.sorted_ids = self.clusters.sort(stable=True)
        self.max_cluster = int(self.clusters.max()) + 1 if self._num_samples else 0

    def bucketing(self) -> None:
        """Unlike the others, it stores its buckets: one for each cluster that has a sample."""
        _, sizes = self.sorted_clusters.unique_consecutive(return_counts=True)
        self.buckets = [bucket.tolist() for bucket in self.sorted_ids.split_with_sizes(sizes.tolist())]


def split_evenly(items: Any, parts: int) -> list[Any]:
    """The longer slices come first."""
    size, longer = divmod(len(items), parts)
    starts = [part * size + min(part, longer) for part in range(parts + 1)]
    return [items[starts[part] : starts[part + 1]] for part in range(parts)]


def split_every(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _positive(name: str, named: dict[str, Any]) -> int:
    if name not in named:
        raise KeyError(f"bucketing needs the keyword {name}, got {list(named)}")
    value = named[name]
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    return value
