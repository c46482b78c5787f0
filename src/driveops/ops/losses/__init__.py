"""Losses of classification heads."""

from driveops.ops.losses.focal import gaussian_focal_loss, sigmoid_focal_loss

__all__ = ["gaussian_focal_loss", "sigmoid_focal_loss"]
