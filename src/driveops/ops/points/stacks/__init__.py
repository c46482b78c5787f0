"""PointNet++'s ways of numbering and grouping the points of stacked scans, which only the adapters need."""
