"""Reducing by index, by segment or by cell, and laying rows out on a grid."""

from driveops.ops.scatter import max_int32  # noqa: F401  # It registers an operator.
from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import (
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_reduce,
    scatter_softmax,
    segment_reduce,
)

__all__ = [
    "dynamic_scatter",
    "pillars_to_bev",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_reduce",
    "scatter_softmax",
    "segment_reduce",
]
