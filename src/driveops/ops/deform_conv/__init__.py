"""Deformable convolution (DCN and DCNv2), and its sampled taps."""

from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold, split_offset_mask

__all__ = ["deform_conv2d", "deform_unfold", "split_offset_mask"]
