"""Pooling the points inside boxes."""
