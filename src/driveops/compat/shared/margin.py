from driveops.ops.boxes.margin.reference import overlap_with_margin

__all__ = ["overlap_with_margin"]
