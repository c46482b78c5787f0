from driveops.ops.add_relu.reference import add_relu

__all__ = ["add_relu"]
