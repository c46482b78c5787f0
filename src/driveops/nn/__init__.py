"""Thin modules over the operators."""

from driveops.nn.attention import MultiScaleDeformableAttention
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
    "MultiScaleDeformableAttention",
    "SparseConv3d",
    "SparseInverseConv3d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
]
