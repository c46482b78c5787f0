"""Sampling pyramids of maps that are flattened into one run of rows, for aggregation and attention."""
