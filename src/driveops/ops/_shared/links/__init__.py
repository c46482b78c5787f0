"""Weighted sums of rows. BEV pooling, gathering and interpolation are all made of this one operator."""
