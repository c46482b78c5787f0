"""Pooling camera features into a grid seen from above."""
