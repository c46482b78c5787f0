"""Sparse convolution and pooling, in one to three dimensions."""

from driveops.ops.sparse.fewer_axes import (
    sparse_avg_pool1d,
    sparse_avg_pool2d,
    sparse_conv1d,
    sparse_conv2d,
    sparse_conv_transpose1d,
    sparse_conv_transpose2d,
    sparse_inverse_conv1d,
    sparse_inverse_conv2d,
    sparse_max_pool1d,
    sparse_max_pool2d,
    submanifold_conv1d,
    submanifold_conv2d,
)
from driveops.ops.sparse.op import (
    sparse_avg_pool3d,
    sparse_conv3d,
    sparse_conv_transpose3d,
    sparse_inverse_conv3d,
    sparse_max_pool3d,
    submanifold_conv3d,
)
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.sparse.whole_grids import sparse_add, sparse_global_avg_pool, sparse_global_max_pool, sparse_to_bev

__all__ = [
    "SparseTensor",
    "sparse_add",
    "sparse_avg_pool1d",
    "sparse_avg_pool2d",
    "sparse_avg_pool3d",
    "sparse_conv1d",
    "sparse_conv2d",
    "sparse_conv3d",
    "sparse_conv_transpose1d",
    "sparse_conv_transpose2d",
    "sparse_conv_transpose3d",
    "sparse_global_avg_pool",
    "sparse_global_max_pool",
    "sparse_inverse_conv1d",
    "sparse_inverse_conv2d",
    "sparse_inverse_conv3d",
    "sparse_max_pool1d",
    "sparse_max_pool2d",
    "sparse_max_pool3d",
    "sparse_to_bev",
    "submanifold_conv1d",
    "submanifold_conv2d",
    "submanifold_conv3d",
]
