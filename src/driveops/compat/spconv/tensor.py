"""spconv's sparse tensor. Its owner may edit or replace the indices at any time."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops.sparse.planes import to_contiguous_grid
from driveops.ops.sparse.tensor import active_rows


class SparseConvTensor:
    """(N, C) features at (N, 1 + D) int32 indices. Features may have other rows until a layer or `dense` reads them."""

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Any,
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        _check_features(features)
        self._features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in checks.as_python("spatial_shape", spatial_shape)]
        self.batch_size = batch_size
        self.grid = grid
        self.voxel_num = voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark = benchmark
        self.force_algo = force_algo
        self._known_cells: Any = None  # The `maps.Cells` that a layer left here. They may be out of date.
        _check_indices(self)
        checks.integer("batch_size", batch_size, minimum=1)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """From a channels-last (batch, *spatial_shape, C) tensor."""
        checks.tensors(x=x)
        if x.dim() < 3:
            raise ValueError(f"x must have shape (batch, *spatial_shape, C), got {tuple(x.shape)}")
        features, cells = active_rows(x)
        return cls(features, cells.int().contiguous(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        raise ValueError("features cannot be assigned; use x = x.replace_feature(features)")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> "SparseConvTensor":
        """It shares the tensors and the dict."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other.spatial_shape = list(self.spatial_shape)
        return other

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        _check_features(feature)
        other = self.shadow_copy()
        other._features = feature
        return other

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Contiguous (batch, C, *spatial_shape), or with the channels last. Of repeated cells, the last counts."""
        return to_contiguous_grid(self.features, self.indices, checked_sizes(self), channels_first)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Row by row, whatever the cells."""
        if not isinstance(other, (SparseConvTensor, Tensor)):
            return NotImplemented
        return self.replace_feature(self.features + (other if isinstance(other, Tensor) else other.features))

    __radd__ = __add__

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        raise ValueError("features cannot be assigned; use x = x + other")

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


def checked_sizes(input: SparseConvTensor) -> tuple[int, ...]:
    """(batch, *spatial_shape), of a tensor whose parts agree as they now are."""
    if not isinstance(input, SparseConvTensor):
        raise TypeError(f"input must be a SparseConvTensor, got {type(input).__name__}")
    _check_indices(input)
    checks.dtype("features", input.features, checks.FLOATS)
    checks.same_device("features", input.features, indices=input.indices)
    checks.shape("indices", input.indices, (input.features.shape[0], input.indices.shape[1]), "(N, 1 + D)")
    sides = checks.integers("spatial_shape", input.spatial_shape, len(input.spatial_shape), minimum=1)
    return (checks.integer("batch_size", input.batch_size, minimum=1), *sides)


def _check_features(features: Tensor) -> None:
    checks.tensors(features=features)
    checks.rank("features", features, 2, "(N, C)")


def _check_indices(input: SparseConvTensor) -> None:
    indices = input.indices
    checks.tensors(indices=indices)
    checks.rank("indices", indices, 2, "(N, 1 + D)")
    checks.shape("indices", indices, (indices.shape[0], 1 + len(input.spatial_shape)), "(N, 1 + D)")
    checks.dtype("indices", indices, (torch.int32,))
