"""The cost of a nuScenes frame for OpenPCDet's CenterPoint."""

import os
from typing import Any

import numpy as np
import torch

from driveops.compat.mx_driving.voxels import voxelization
from driveops.core import checks

_VOXEL_SIZE = (0.075, 0.075, 0.2)
_RANGE = (-54.0, -54.0, -5.0, 54.0, 54.0, 3.0)
_MOST_VOXELS = 120_000
_OWN_CAR = 1.0  # Half the side of the square that is cut out of each earlier sweep.
_SEED = 666  # mx_driving's, so that the same sweeps are chosen.


def get_voxel_number_from_mean_vfe(data_path: Any, filename: str, sweeps: Any, max_sweeps: int) -> int:
    """How many voxels a frame fills, together with `max_sweeps` − 1 of its `sweeps`."""
    count = checks.integer("max_sweeps", max_sweeps, minimum=1, maximum=len(sweeps) + 1)
    clouds = [_read_xyz(data_path, filename)]
    for number in np.random.RandomState(_SEED).permutation(len(sweeps))[: count - 1]:
        xyz = _read_xyz(data_path, sweeps[number]["lidar_path"])
        xyz = xyz[~(np.abs(xyz[:, :2]) < _OWN_CAR).all(axis=1)]
        transform = sweeps[number]["transform_matrix"]
        clouds.append(xyz if transform is None else xyz @ transform[:3, :3].T + transform[:3, 3])
    points = torch.from_numpy(np.concatenate(clouds, dtype=np.float32))
    return int(voxelization(points, _VOXEL_SIZE, _RANGE, max_points=1, max_voxels=_MOST_VOXELS)[0])


def _read_xyz(folder: Any, name: str) -> np.ndarray:
    return np.fromfile(os.path.join(folder, name), dtype=np.float32).reshape(-1, 5)[:, :3]
