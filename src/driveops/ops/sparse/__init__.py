"""Sparse 3-D convolution and pooling."""
