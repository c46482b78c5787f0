from driveops.ops.bev.reference import number_bev_cells

__all__ = ["number_bev_cells"]
