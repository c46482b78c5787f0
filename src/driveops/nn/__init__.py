"""Thin modules over the operators."""

from driveops.nn.attention import MultiScaleDeformableAttention
from driveops.nn.deform_conv import DeformConv2d, DeformConv2dPack
from driveops.nn.grouped_sampling import GroupedSampling
from driveops.nn.sparse import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseModule,
    SparseSequential,
    SparseToBev,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
)
from driveops.nn.sparse_residual import SparseResidualBlock
from driveops.nn.voxelize import DynamicVoxelization

__all__ = [
    "DeformConv2d",
    "DeformConv2dPack",
    "DynamicVoxelization",
    "GroupedSampling",
    "MultiScaleDeformableAttention",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseResidualBlock",
    "SparseSequential",
    "SparseToBev",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
]
