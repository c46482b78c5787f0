"""Gathering and interpolation for features whose channels come first, as PointNet++ has them."""
