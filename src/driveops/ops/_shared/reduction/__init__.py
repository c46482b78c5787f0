"""Reducing the rows that share an index or a cell."""
