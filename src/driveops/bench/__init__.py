"""Workloads, peers and the means to time them. Not part of the public API: use `driveops bench`."""
