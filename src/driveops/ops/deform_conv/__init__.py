"""Deformable convolution (DCN and DCNv2), and its sampled taps.

A *tap* is one of the K = kh·kw positions of the filter. For each output pixel the offset moves every tap, and the
input is interpolated there and multiplied by the mask: that is a *sample*. The channels of one *offset group* share
their offsets and masks, and those of one *group* feed the same output channels. A group's samples form the (pixels,
K·C/groups) *column matrix* of im2col, whose product with the weights is the output. At most a chunk of it is stored.
"""

from driveops.ops.deform_conv import fused  # noqa: F401 (it registers an operator that saved programs may hold)
from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold, split_offset_mask

__all__ = ["deform_conv2d", "deform_unfold", "split_offset_mask"]
