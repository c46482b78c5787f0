from driveops.ops.pooling.reference import max_pool2d

__all__ = ["max_pool2d"]
