"""Thin modules over the operators."""

from driveops.nn.deform_conv import DeformConv2d, DeformConv2dPack
from driveops.nn.sparse import (
    SparseConv3d,
    SparseInverseConv3d,
    SparseMaxPool3d,
    SparseModule,
    SparseSequential,
    SubMConv3d,
)
from driveops.nn.voxelize import DynamicVoxelization

__all__ = [
    "DeformConv2d",
    "DeformConv2dPack",
    "DynamicVoxelization",
    "SparseConv3d",
    "SparseInverseConv3d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
]
