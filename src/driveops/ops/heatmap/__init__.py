"""Centre heat maps: boxes to a head's targets, and its outputs back to boxes."""

from driveops.ops.heatmap.decoding import Detections, decode_heatmap
from driveops.ops.heatmap.targets import HeatmapTargets, heatmap_targets

__all__ = ["Detections", "HeatmapTargets", "decode_heatmap", "heatmap_targets"]
