"""Sparse 3-D convolution and pooling."""

from driveops.ops.sparse.op import sparse_conv3d, sparse_inverse_conv3d, sparse_max_pool3d, submanifold_conv3d
from driveops.ops.sparse.tensor import SparseTensor

__all__ = ["SparseTensor", "sparse_conv3d", "sparse_inverse_conv3d", "sparse_max_pool3d", "submanifold_conv3d"]
