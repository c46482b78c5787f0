"""Pickles name mx_driving's focal loss here."""

from driveops.ops.losses.focal import sigmoid_focal_loss as sigmoid_focal_loss
