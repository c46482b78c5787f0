"""Deformable convolution (DCN and DCNv2), and its sampled taps."""
