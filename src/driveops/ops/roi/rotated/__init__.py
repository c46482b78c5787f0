"""RoI align of rotated boxes."""
