"""The scans and the camera rig that workloads are made from: real ones if DRIVEOPS_DATA is set, else simulated."""

import dataclasses
import functools
import os
from pathlib import Path

import torch
from torch import Tensor

from driveops.data import Frame, read_frame, simulate_street
from driveops.data.rig import surround_rig

NUSCENES_GRID = ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3))


def source() -> str:
    return "real frames" if os.environ.get("DRIVEOPS_DATA") else "a simulated street (DRIVEOPS_DATA is unset)"


@functools.cache
def frame(data_set: str = "nuscenes") -> Frame:
    if folder := os.environ.get("DRIVEOPS_DATA"):
        return read_frame(Path(folder) / data_set)
    return dataclasses.replace(simulate_street(cameras=False), cameras=surround_rig())


def sweeps(count: int = 10) -> Tensor:
    """Copies of the scan, shifted as a moving car's earlier sweeps are."""
    points = frame().points
    step = torch.zeros(points.shape[1])
    step[:2] = torch.tensor([0.03, 0.4])
    return torch.cat([points + sweep * step for sweep in range(count)])


def clouds(batch: int, count: int) -> Tensor:
    """(batch, count, 3): shuffled draws from the KITTI scan, as PointRCNN's loader makes them."""
    points = frame("kitti").points[:, :3]
    return torch.stack([points[torch.randperm(max(count, len(points)))[:count] % len(points)] for _ in range(batch)])
