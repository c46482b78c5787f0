"""Reducing rows by index or by cell, and laying them out on a grid."""
