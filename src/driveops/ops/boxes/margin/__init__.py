"""Overlap and NMS with a margin round the boxes, as the 3-D operators of mmcv have them. For the adapters only."""
