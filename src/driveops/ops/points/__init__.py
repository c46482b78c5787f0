"""Sampling, searching and gathering in point clouds."""
