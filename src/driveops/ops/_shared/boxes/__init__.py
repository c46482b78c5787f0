"""Boxes as tables, and their geometry in kernels."""
