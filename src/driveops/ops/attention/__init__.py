"""Multi-scale deformable attention."""

from driveops.ops.attention.op import deformable_attention

__all__ = ["deformable_attention"]
