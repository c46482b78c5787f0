"""Thin modules over the operators."""

from driveops.nn.deform_conv import DeformConv2d, DeformConv2dPack
from driveops.nn.voxelize import DynamicVoxelization

__all__ = ["DeformConv2d", "DeformConv2dPack", "DynamicVoxelization"]
