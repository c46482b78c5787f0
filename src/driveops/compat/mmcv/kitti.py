"""A pickled evaluator may name its function here."""

from driveops.compat.shared.kitti import rotate_iou_gpu_eval as rotate_iou_gpu_eval
