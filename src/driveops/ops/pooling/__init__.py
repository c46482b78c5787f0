"""The max pooling of a ResNet stem."""

from driveops.ops.pooling.op import max_pool2d

__all__ = ["max_pool2d"]
