from driveops.ops.points.reference import number_points

__all__ = ["number_points"]
