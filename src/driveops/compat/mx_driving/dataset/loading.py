"""Batches of QCNet's graphs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, default_collate

from driveops.compat.mx_driving.dataset.samplers import AgentDynamicBatchSampler


class Collater:
    """Collates as PyTorch Geometric does. Unlike torch, that makes Python's floats f32."""

    def __init__(self, follow_batch: list[str] | None, exclude_keys: list[str] | None) -> None:
        self.follow_batch = follow_batch
        self.exclude_keys = exclude_keys

    def __call__(self, batch: Any) -> Any:
        first = batch[0]
        graphs = sys.modules.get("torch_geometric.data")  # Whoever made a graph has imported it.
        if graphs is not None and isinstance(first, graphs.data.BaseData):
            return graphs.Batch.from_data_list(batch, self.follow_batch, self.exclude_keys)
        if isinstance(first, float):
            return torch.tensor(batch, dtype=torch.float32)
        if isinstance(first, (torch.Tensor, int, str)):
            return default_collate(batch)
        if isinstance(first, Mapping):
            return {key: self([sample[key] for sample in batch]) for key in first}
        if isinstance(first, Sequence):
            fields = [self(field) for field in zip(*batch, strict=True)]
            return type(first)(*fields) if hasattr(first, "_fields") else fields
        raise TypeError(f"batch must hold graphs, tensors, numbers, strings or containers, got {type(first).__name__}")

    def collate(self, batch: Any) -> Any:
        return self(batch)


class DynamicBatchSampler(BatchSampler):
    def __init__(self, dataset: Any, sampler: Any, batch_size: int, drop_last: bool = False) -> None:
        super().__init__(sampler, batch_size, drop_last)
        self.lengths = dataset.agents_num


class AgentDynamicBatchDataLoader(DataLoader[Any]):
    """As in mx_driving, batches have `train_batch_size` samples and are shuffled, whatever the other two say."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        train_batch_size: int,
        shuffle: bool = True,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.follow_batch = follow_batch
        self.exclude_keys = exclude_keys
        # Lightning builds a loader again from its attributes, and then passes these two as well.
        kwargs["collate_fn"] = Collater(follow_batch, exclude_keys)
        kwargs["batch_sampler"] = DynamicBatchSampler(dataset, AgentDynamicBatchSampler(dataset), train_batch_size)
        super().__init__(dataset, **kwargs)
