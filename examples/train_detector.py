"""Trains a small sparse-voxel car detector on simulated streets, scores it on unseen ones, and draws its detections.

    python examples/train_detector.py
    torchrun --nproc-per-node 2 examples/train_detector.py

The network stays sparse to the end: each of its last sites votes for one box.
"""

import argparse
import itertools
import math
import os
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from rich.progress import track
from torch import distributed, nn

import driveops
from driveops.data import Frame, simulate_street

# The lower bound of z cuts off the road, which holds most of the points.
VOXEL_SIZE, POINT_RANGE = (0.2, 0.2, 0.2), (-40, -40, -1.7, 40, 40, 0.7)
GRID_SIZE = driveops.voxel_grid_size(VOXEL_SIZE, POINT_RANGE)
HEAD_STRIDE = 4
TYPICAL_CAR = torch.tensor([4.4, 1.8, 1.6])
FIRST_UNSEEN_SEED, UNSEEN_STREETS = 1_000_000, 30


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        conv, down, up = driveops.nn.SubMConv3d, driveops.nn.SparseConv3d, driveops.nn.SparseInverseConv3d
        flat = (3, 3, 1)
        self.encoder = layers(conv(4, 16, 3), down(16, 32, 3, 2, 1), down(32, 48, (3, 3, 6), 2, (1, 1, 0)))
        self.context = layers(
            down(48, 64, flat, 2, (1, 1, 0)), conv(64, 64, flat), conv(64, 64, flat), up(64, 48, flat)
        )
        self.neck = layers(conv(48, 64, flat), conv(64, 64, flat))
        self.head = nn.Linear(64, 9)

    def forward(self, scans):
        """For each last site: its scan's number, its centre, a logit and a box."""
        voxels = driveops.hard_voxelize(scans, VOXEL_SIZE, POINT_RANGE, max_points=5)
        mean = voxels.points.sum(dim=1)[:, :3] / voxels.counts[:, None]
        within = (mean[:, :2] - centres(voxels.cells, 1)[:, :2]) / VOXEL_SIZE[0]
        features = torch.cat((within, mean[:, 2:] + 1, voxels.counts[:, None] / 5), dim=1)
        x = self.encoder(driveops.SparseTensor(features, voxels.cells, GRID_SIZE, len(scans)))
        x = self.neck(x.with_features(x.features + self.context(x).features))

        logit, shift, size, heading = self.head(x.features).split([1, 3, 3, 2], dim=1)
        site = centres(x.cells, HEAD_STRIDE)
        # A box looks the same after half a turn, so the network predicts the direction of twice its yaw.
        yaw = torch.atan2(heading[:, 1:], heading[:, :1]) / 2
        boxes = torch.cat((site + shift, TYPICAL_CAR * (size / 10).exp(), yaw), dim=1)
        return x.cells[:, 0], site, logit[:, 0], boxes, heading


def layers(*convolutions):
    # A layer norm sees one site at a time, so the gradients do not depend on how a batch is shared between ranks.
    blocks = [(each, nn.LayerNorm(each.out_channels), nn.ReLU()) for each in convolutions]
    return driveops.nn.SparseSequential(*itertools.chain(*blocks))


def centres(cells, stride):
    """In metres, at the height of a car's middle."""
    xy = (cells[:, 1:3] * stride + 0.5) * VOXEL_SIZE[0] + POINT_RANGE[0]
    return nn.functional.pad(xy, (0, 1), value=-1.0)


def batch_loss(model, frames):
    """The mean over the frames. A site within half a metre of a car should find that car."""
    scan, site, logit, boxes, heading = model([frame.points for frame in frames])
    total = 0
    for number, frame in enumerate(frames):
        rows = (scan == number).nonzero()[:, 0]
        car = driveops.points_in_boxes(site[rows], frame.boxes + torch.tensor([0, 0, 0, 1, 1, 0, 0]))
        found, target = rows[car >= 0], frame.boxes[car[car >= 0]]
        iou = driveops.box_iou_3d(boxes[found], target, aligned=True)
        # The score learns the IoU, so that suppression keeps the best vote.
        quality = torch.zeros(len(rows)).masked_scatter(car >= 0, iou.detach())
        direction = torch.stack(((2 * target[:, 6]).cos(), (2 * target[:, 6]).sin()), dim=1)
        misplaced = (boxes[found, :3] - target[:, :3]).abs().sum() + (heading[found] - direction).abs().sum()
        misjudged = nn.functional.binary_cross_entropy_with_logits(logit[rows], quality, reduction="sum")
        total += (misjudged + misplaced + (1 - iou).sum()) / max(1, len(found))
    return total / len(frames)


def street(seed):
    """A simulated scan and its cars."""
    frame = simulate_street(seed, cameras=False)
    return Frame(frame.points, boxes=frame.boxes[[label == "car" for label in frame.labels]])


def turned(frame, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    points, boxes = frame.points.clone(), frame.boxes.clone()
    for rows in (points, boxes):
        rows[:, :2] = rows[:, :2] @ torch.tensor([[cos, sin], [-sin, cos]])
    boxes[:, 6] += angle
    return Frame(points, boxes=boxes)


def train(model, steps, streets, rank, ranks):
    """Each rank has streets of its own, and takes two a step."""
    seeds = range(rank, max(streets, ranks), ranks)
    frames = [street(seed) for seed in track(seeds, "Simulating", disable=rank > 0)]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=6e-3, total_steps=steps)
    torch.manual_seed(rank)
    for _ in track(range(steps), "Training", disable=rank > 0):
        batch = [
            turned(frames[index], 2 * math.pi * torch.rand(()).item()) for index in torch.randint(len(frames), (2,))
        ]
        optimiser.zero_grad()
        batch_loss(model, batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
        schedule.step()


@torch.no_grad()
def detect(model, frame):
    _, _, logit, boxes, _ = model([frame.points])
    kept = driveops.nms_bev(boxes, logit, iou_threshold=0.05)
    kept = kept[logit[kept].sigmoid() > 0.05]
    return boxes[kept], logit[kept].sigmoid()


def average_precision(frames, detections):
    """In BEV at an IoU of 0.5, over all recall points, for the cars whose centres are in range."""
    scores, hits, cars = [], [], 0
    for frame, (boxes, confidence) in zip(frames, detections, strict=True):
        counted = (frame.boxes[:, :2].abs() < POINT_RANGE[3]).all(dim=1)
        cars, taken = cars + int(counted.sum()), set()
        for ious, score in zip(driveops.box_iou_bev(boxes, frame.boxes), confidence, strict=True):
            iou, car = (value.item() for value in ious.max(dim=0))
            if iou < 0.5 or counted[car]:  # Finding a car that is out of range is neither right nor wrong.
                scores.append(score)
                hits.append(iou >= 0.5 and car not in taken)
                taken |= {car} if iou >= 0.5 else set()
    ranked = torch.tensor(hits, dtype=torch.float64)[torch.tensor(scores).argsort(descending=True)]
    precision = ranked.cumsum(dim=0) / torch.arange(1, len(ranked) + 1)
    return float((precision.flip(0).cummax(dim=0).values.flip(0) * ranked).sum() / cars)


def draw(frames, detections, title, path):
    figure = Figure(figsize=(5 * len(frames), 5.4), layout="constrained")
    for axes, frame, (boxes, scores) in zip(figure.subplots(1, len(frames)), frames, detections, strict=True):
        axes.scatter(
            *frame.points[:, :2].T, c=frame.points[:, 2] > POINT_RANGE[2], cmap="Greys", vmin=-0.3, s=0.6, lw=0
        )
        for rows, style in (
            (frame.boxes, {"color": "#a8dcb0"}),
            (boxes[scores > 0.3], {"color": "#c8321e", "fill": False}),
        ):
            for x, y, _, dx, dy, _, yaw in rows.tolist():
                turn = {
                    "angle": math.degrees(yaw),
                    "rotation_point": "center",
                    "zorder": 0 if rows is frame.boxes else 2,
                }
                axes.add_patch(Rectangle((x - dx / 2, y - dy / 2), dx, dy, **turn, **style))
        axes.set(xlim=POINT_RANGE[::3], ylim=POINT_RANGE[1::3], aspect="equal")
    figure.suptitle(f"Unseen streets: cars in green, detections in red. {title}")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--streets", type=int, default=150, help="how many to simulate for training")
    parser.add_argument("--output", type=Path, default=Path("driveops-detections.png"))
    options = parser.parse_args()
    if options.output.exists() or not options.output.parent.is_dir():
        parser.error(f"--output must be a new file in a folder that exists, got {options.output}")

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    torch.manual_seed(0)
    model = Detector()
    if ranks == 1:
        train(model, options.steps, options.streets, rank, ranks)
    else:
        distributed.init_process_group("gloo")
        train(nn.parallel.DistributedDataParallel(model), options.steps, options.streets, rank, ranks)
        distributed.destroy_process_group()
    if rank == 0:
        frames = [street(FIRST_UNSEEN_SEED + number) for number in track(range(UNSEEN_STREETS), "Scoring")]
        detections = [detect(model, frame) for frame in frames]
        result = f"BEV average precision at IoU 0.5: {average_precision(frames, detections):.3f}"
        draw(frames[:3], detections[:3], result, options.output)
        print(f"{result}\nWrote {options.output}")


if __name__ == "__main__":
    main()
