"""Reducing rows by index or by cell, and laying them out on a grid."""

from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import scatter_add, scatter_max, scatter_mean

__all__ = ["dynamic_scatter", "pillars_to_bev", "scatter_add", "scatter_max", "scatter_mean"]
