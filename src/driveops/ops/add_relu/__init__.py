"""The add and ReLU that end a residual block, in one pass."""

from driveops.ops.add_relu.op import add_relu, add_relu_

__all__ = ["add_relu", "add_relu_"]
