"""Sampling maps and volumes at a grid of positions."""
