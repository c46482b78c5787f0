import math

import numpy as np
import torch

from driveops.data import simulate_street
from driveops.data.frame import turn
from driveops.data.raycast import GROUND, GROUND_Z, SKY, cast_rays
from driveops.data.rig import pixel_rays, surround_rig


def test_rays_by_hand():
    boxes = torch.tensor([[10.0, 0, 0, 2, 2, 2, 0], [5, 0, 0, 4, 2, 2, math.pi / 2], [-7, 0, 0, 2, 2, 2, 0]])
    hits = cast_rays(torch.tensor([[1.0, 0, 0], [-1, -1e-6, 0], [-1, 1e-6, 0], [0, 0, -1], [0, 1, 0]]), boxes)
    assert hits.box.tolist() == [1, 2, 2, GROUND, SKY]
    torch.testing.assert_close(hits.distance, torch.tensor([4, 6, 6, -GROUND_Z, math.inf]))


def test_a_pixel_ray_projects_to_its_pixel():
    for camera in surround_rig():
        corner = camera.project(5 * pixel_rays(camera)[-1]) * torch.tensor([704, 396])
        torch.testing.assert_close(corner, torch.tensor([703.5, 395.5]))


def test_every_box_holds_points():
    frame = simulate_street(3, cameras=False)
    assert set(frame.labels) == {"car", "pedestrian"}
    local = turn(frame.points[:, None, :3] - frame.boxes[:, :3], -frame.boxes[:, 6])
    assert (local.abs() < frame.boxes[:, 3:6] / 2 + 0.08).all(dim=2).sum(dim=0).min() >= 5


def test_the_seed_decides():
    first, again, other = (simulate_street(seed, cameras=False) for seed in (1, np.int64(1), 2))
    assert torch.equal(first.points, again.points)
    assert not torch.equal(first.boxes[:3], other.boxes[:3])
