"""Trains a small sparse-voxel car detector on simulated streets, scores it on unseen ones, and draws its detections.

    python examples/train_detector.py
    python examples/train_detector.py --export detector.onnx
    torchrun --nproc-per-node 2 examples/train_detector.py

It is a small CenterPoint: a sparse network predicts a heat map of the cars' centres, and a box at each cell.
"""

import argparse
import importlib.util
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
POINT_RANGE = (-40, -40, -1.7, 40, 40, 0.7)
VOXEL_SIZE = (0.2, 0.2, 0.2)
GRID_SIZE = driveops.voxel_grid_size(VOXEL_SIZE, POINT_RANGE)
FIRST_UNSEEN_SEED = 1_000_000
UNSEEN_STREETS = 30


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        conv, down = driveops.nn.SubMConv3d, driveops.nn.SparseConv3d
        flat = (3, 3, 1)
        # A layer norm sees one site at a time, so the gradients do not depend on how a batch is shared between ranks.
        blocks = [driveops.nn.SparseResidualBlock(64, flat, norm=nn.LayerNorm) for _ in range(2)]
        # A scan has only surfaces. The last layer, with its stride of 1, spreads the sites to the cars' centres.
        layers = (
            conv(4, 16, 3),
            down(16, 32, 3, 2, 1),
            down(32, 48, (3, 3, 6), 2, (1, 1, 0)),
            down(48, 64, flat, 1, (1, 1, 0)),
        )
        stem = itertools.chain(*[(each, nn.LayerNorm(each.out_channels), nn.ReLU()) for each in layers])
        self.network = driveops.nn.SparseSequential(*stem, *blocks, nn.Linear(64, 9), driveops.nn.SparseToBev())

    def forward(self, scans):
        """The heat map's logits, and each cell's box as `driveops.heatmap_targets` codes it."""
        means, cells, counts = driveops.voxel_means(scans, VOXEL_SIZE, POINT_RANGE, max_points=5)
        within = (means[:, :2] / VOXEL_SIZE[0]) % 1 - 0.5
        features = torch.cat((within, means[:, 2:3] + 1, counts[:, None] / 5), dim=1)
        maps = self.network(driveops.SparseTensor(features, cells, GRID_SIZE, len(scans)))
        return maps[:, :1] - 4, maps[:, 1:]  # A cell without a site is 0, and hardly a car.


def batch_loss(model, frames):
    logits, codes = model([frame.points for frame in frames])
    # A box looks the same after half a turn, so the network learns twice its yaw.
    boxes = [frame.boxes * torch.tensor([1, 1, 1, 1, 1, 1, 2]) for frame in frames]
    labels = [torch.zeros(len(each), dtype=torch.int64) for each in boxes]
    targets = driveops.heatmap_targets(boxes, labels, 1, logits.shape[:1:-1], POINT_RANGE)
    found = codes.flatten(2).mT.take_along_dim(targets.indices[..., None], dim=1)
    misplaced = (found - targets.codes)[targets.mask].abs().sum()
    return (driveops.gaussian_focal_loss(logits, targets.heatmap, reduction="sum") + misplaced) / len(frames)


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


class PointsToBoxes(nn.Module):
    """The whole detector, from one (N, 4) scan to its boxes and their scores."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, points):
        found = driveops.decode_heatmap(*self.model([points]), POINT_RANGE, count=50)
        boxes = found.boxes[0] / points.new_tensor([1, 1, 1, 1, 1, 1, 2])
        scores = found.scores[0].sigmoid()
        kept = driveops.nms_bev(boxes, scores, iou_threshold=0.05)
        return boxes[kept], scores[kept]


def export(detector, points, path):
    """For any number of points: to ONNX, or as a package of AOTInductor."""
    sizes = ({0: torch.export.Dim("points", min=0)},)
    if path.suffix == ".onnx":
        names = ["boxes", "scores"]
        torch.onnx.export(detector, (points,), dynamic_shapes=sizes, output_names=names, verbose=False).save(path)
    else:
        program = torch.export.export(detector, (points,), dynamic_shapes=sizes)
        torch._inductor.aoti_compile_and_package(program, package_path=str(path))


def average_precision(frames, detections):
    """In BEV at an IoU of 0.5, over all recall points, for the cars whose centres are in range."""
    scores = []
    hits = []
    cars = 0
    for frame, (boxes, confidence) in zip(frames, detections, strict=True):
        counted = (frame.boxes[:, :2].abs() < POINT_RANGE[3]).all(dim=1)
        cars += int(counted.sum())
        taken = set()
        for ious, score in zip(driveops.box_iou_bev(boxes, frame.boxes), confidence, strict=True):
            iou, car = (value.item() for value in ious.max(dim=0))
            is_match = iou >= 0.5
            if is_match and not counted[car]:  # Finding a car that is out of range is neither right nor wrong.
                continue
            scores.append(score)
            hits.append(is_match and car not in taken)
            if is_match:
                taken.add(car)
    ranked = torch.tensor(hits, dtype=torch.float64)[torch.tensor(scores).argsort(descending=True)]
    precision = ranked.cumsum(dim=0) / torch.arange(1, len(ranked) + 1)
    return float((precision.flip(0).cummax(dim=0).values.flip(0) * ranked).sum() / cars)


def draw_boxes(axes, boxes, **style):
    for x, y, _, dx, dy, _, yaw in boxes.tolist():
        corner = (x - dx / 2, y - dy / 2)
        axes.add_patch(Rectangle(corner, dx, dy, angle=math.degrees(yaw), rotation_point="center", **style))


def draw(frames, detections, title, path):
    figure = Figure(figsize=(5 * len(frames), 5.4), layout="constrained")
    for axes, frame, (boxes, scores) in zip(figure.subplots(1, len(frames)), frames, detections, strict=True):
        is_above_road = frame.points[:, 2] > POINT_RANGE[2]
        axes.scatter(*frame.points[:, :2].T, c=is_above_road, cmap="Greys", vmin=-0.3, s=0.6, lw=0)
        draw_boxes(axes, frame.boxes, color="#a8dcb0", zorder=0)
        draw_boxes(axes, boxes[scores > 0.3], color="#c8321e", fill=False, zorder=2)
        axes.set(xlim=POINT_RANGE[::3], ylim=POINT_RANGE[1::3], aspect="equal")
    figure.suptitle(f"Unseen streets: cars in green, detections in red. {title}")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--streets", type=int, default=150, help="how many to simulate for training")
    parser.add_argument("--output", type=Path, default=Path("driveops-detections.png"))
    parser.add_argument("--export", type=Path, help="also write the whole detector to this .onnx or .pt2 file")
    options = parser.parse_args()
    for flag, path in (("--output", options.output), ("--export", options.export)):
        if path and (path.exists() or not path.parent.is_dir()):
            parser.error(f"{flag} must be a new file in a folder that exists, got {path}")
    if options.output.suffix.lower() != ".png":  # Matplotlib would add a missing suffix, and replace that file.
        parser.error(f"--output must end in .png, got {options.output}")
    if options.export and options.export.suffix not in (".onnx", ".pt2"):
        parser.error(f"--export must end in .onnx or .pt2, got {options.export}")
    if options.export and options.export.suffix == ".onnx" and not importlib.util.find_spec("onnxscript"):
        parser.error("--export to ONNX needs onnxscript")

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
        detector = PointsToBoxes(model).eval().requires_grad_(False)
        detections = [detector(frame.points) for frame in frames]
        result = f"BEV average precision at IoU 0.5: {average_precision(frames, detections):.3f}"
        draw(frames[:3], detections[:3], result, options.output)
        print(f"{result}\nWrote {options.output}")
        if options.export:
            export(detector, frames[0].points, options.export)
            print(f"Wrote {options.export}")


if __name__ == "__main__":
    main()
