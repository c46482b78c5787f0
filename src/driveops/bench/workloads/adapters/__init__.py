"""The adapters' entry points, each beside the native call that does its work. None is installed under its own name."""

from driveops.bench.workloads.adapters import bev, boxes, images, points, sparse, voxels

WORKLOADS = [workload for part in (bev, boxes, images, points, sparse, voxels) for workload in part.WORKLOADS]
