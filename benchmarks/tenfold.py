"""Time and memory at a usual size and at ten times that, as the tables of docs/benchmarks.md."""

import argparse
import functools
import math

import torch
from hard_inputs import BOXES, CLOUDS, SEARCHES

import driveops
from driveops.bench import passes
from driveops.bench.timing import interleave, peak_bytes
from driveops.compat.shared.boxes import nms_with_margin

CPU = torch.device("cpu")
PILLARS = (0.2, 0.2, 8), (-200, -200, -4, 200, 200, 4)


def cloud(count, scale, spread):
    """Ten times the points cover ten times the ground."""
    reach = 50 * math.sqrt(scale)
    return (2 * torch.rand(count * scale, 3) - 1) * torch.tensor([reach, reach, 1]) * spread


def cars(count, scale, spread):
    centres = cloud(count, scale, spread)
    return torch.cat((centres, torch.tensor([4.5, 1.9, 1.7]).expand_as(centres), centres[:, 2:] * math.pi), dim=1)


def features(rows, channels=16):
    return torch.randn(len(rows), channels)


def cells(scale, spread):
    return driveops.dynamic_voxelize(cloud(100_000, scale, spread), *PILLARS)


def pool(features, cells):
    return driveops.bev_pool(features, driveops.bev_groups(cells // 8, (250, 250, 1)))


def convolve(features, cells, weight):
    x = driveops.submanifold_conv3d(driveops.SparseTensor(features, cells, (2000, 2000, 40)), weight)
    return driveops.sparse_conv3d(x, weight, stride=2).features


def sites(scale, spread):
    """Cells must be distinct, so the crowded ones are a solid block."""
    block = torch.cartesian_prod(torch.arange(50 * scale), torch.arange(50), torch.arange(20))
    found = (
        driveops.dynamic_voxelize(cloud(50_000, scale, 1), (0.2,) * 3, PILLARS[1]).unique(dim=0) if spread else block
    )
    return features(found), found, torch.randn(3, 3, 3, 16, 16)


def pyramid(scale, spread, samples):
    shapes, starts = torch.tensor([[64, 176]]), torch.tensor([0])
    return shapes, starts, 0.5 + spread * (torch.rand(1, 900 * scale, *samples, 2) - 0.5)


def aggregation(scale, spread):
    shapes, starts, locations = pyramid(scale, spread, (52, 1))
    weights = torch.rand(*locations.shape[:-1], 1, 8)
    return torch.randn(1, 64 * 176, 64), shapes[None], starts[None], locations, weights


def attention(scale, spread):
    shapes, starts, locations = pyramid(scale, spread, (8, 1, 32))
    return torch.randn(1, 64 * 176, 8, 32), shapes, starts, locations, torch.rand(locations.shape[:-1])


def convolution(scale, spread):
    """Crowded taps all land near one pixel."""
    places = torch.stack(torch.meshgrid(torch.arange(64.0 * scale), torch.arange(64.0), indexing="ij"))
    offset = 2 * torch.randn(1, 18, 64 * scale, 64) if spread else (8.5 - places).repeat(9, 1, 1)[None]
    return torch.randn(1, 64, 64 * scale, 64), offset, torch.randn(64, 64, 3, 3), None, 1, 1


def in_boxes(scale, spread, *rest):
    """Ten times the points, in as many boxes."""
    points = cloud(16_384, scale, spread)
    return points, features(points), cars(128, 1, spread), *rest


JOBS = {
    "`hard_voxelize`": (driveops.hard_voxelize, lambda *size: (cloud(300_000, *size), *PILLARS, 10)),
    "`dynamic_scatter`": (driveops.dynamic_scatter, lambda *size: (features(at := cells(*size)), at, "max")),
    "`bev_pool`": (pool, lambda *size: (features(at := cells(*size), 64), at)),
    "the sparse convolutions": (convolve, sites),
    "`deform_conv2d`": (driveops.deform_conv2d, convolution),
    "`deformable_aggregation`": (driveops.deformable_aggregation, aggregation),
    "`deformable_attention`": (driveops.deformable_attention, attention),
    "`box_iou_3d`": (driveops.box_iou_3d, lambda scale, spread: (cars(1000, scale, spread), cars(100, 1, spread))),
    "`nms_bev`": (driveops.nms_bev, lambda *size: (boxes := cars(4000, *size), torch.rand(len(boxes)), 0.5)),
    "`points_in_boxes`": (driveops.points_in_boxes, lambda *size: in_boxes(*size)[::2]),
    "`roi_aware_pool3d`": (driveops.roi_aware_pool3d, lambda *size: in_boxes(*size, 14, "max", 127)),
    "`roi_point_pool3d`": (driveops.roi_point_pool3d, lambda *size: in_boxes(*size, 512)),
    "`furthest_point_sample`": (
        driveops.furthest_point_sample,
        lambda *size: (at := cloud(16_384, *size), len(at) // 4),
    ),
    "`knn`": (driveops.knn, lambda *size: (cloud(16_384, *size), cloud(4096, *size), 16)),
    "`ball_query`": (driveops.ball_query, lambda *size: (cloud(16_384, *size), cloud(4096, *size), 0.8, 16)),
    "`ball_query` with a `min_radius`": (
        lambda *arguments: driveops.ball_query(*arguments, min_radius=0.4),
        lambda *size: (cloud(16_384, *size), cloud(4096, *size), 0.8, 16),
    ),
}

# Each takes points and queries.
SEARCH_COLUMNS = {
    "`knn`": lambda points, queries: driveops.knn(points, queries, 16),
    "`ball_query`, 0.8 m": lambda points, queries: driveops.ball_query(points, queries, 0.8, 16),
    "5 to 10 m": lambda points, queries: driveops.ball_query(points, queries, 10, 16, min_radius=5),
}
# Each takes points.
SAMPLING_COLUMNS = {
    "`furthest_point_sample`, 512": lambda points: driveops.furthest_point_sample(points, 512),
    "A quarter of the points": lambda points: driveops.furthest_point_sample(points, len(points) // 4),
}
# Each takes boxes and scores.
NMS_COLUMNS = {
    "`nms_bev`, threshold 0": lambda boxes, scores: driveops.nms_bev(boxes, scores, 0),
    "0.5": lambda boxes, scores: driveops.nms_bev(boxes, scores, 0.5),
    "The adapters' `nms3d`, 0.5": lambda boxes, scores: nms_with_margin(boxes[scores.argsort(descending=True)], 0.5),
}


def training(function, arguments):
    output = passes.make_call(function, arguments, "forward")()[0]
    call = passes.make_call(function, arguments, "train", torch.ones_like(output))
    call()
    return call


def operator_cells(function, make):
    for spread in (1, 0):
        calls = {scale: training(function, make(scale, spread)) for scale in (1, 10)}
        usual, tenfold = (each.milliseconds for each in interleave(calls, CPU, seconds=0.5).values())
        small, large = (peak_bytes(call, CPU) for call in calls.values())
        yield from (f"{usual:.3g}", f"{tenfold / usual:.1f}×", f"{large / small:.1f}×")


def hard_input_cells(columns, make, count):
    inputs = {scale: make(scale * count) for scale in (1, 10)}
    for function in columns.values():
        function(*inputs[1])
        calls = {scale: functools.partial(function, *arguments) for scale, arguments in inputs.items()}
        usual, tenfold = (each.milliseconds for each in interleave(calls, CPU, seconds=0.2, rounds=3).values())
        yield f"{usual:.1f} ms, {tenfold / usual:.0f}×"


def points_only(cloud, count):
    return (cloud(count),)


def solid_with_scores(make, count):
    x, y, dx, dy, yaw = make(count).unbind(1)
    return torch.stack((x, y, torch.zeros_like(x), dx, dy, torch.ones_like(x), yaw), dim=1), torch.rand(len(x))


def print_table(header, rows, wanted):
    """`rows` has each row's cells as a generator, so that only the wanted ones are measured."""
    names = [name for name in rows if not wanted or any(word in name for word in wanted)]
    if not names:
        return
    print(f"| {' | '.join(header)} |")
    print("|---" * len(header) + "|")
    for name in names:
        torch.manual_seed(0)
        print(f"| {name} | {' | '.join(rows[name])} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only the rows whose name contains one of these")
    wanted = parser.parse_args().words

    rows = {name: operator_cells(*job) for name, job in JOBS.items()}
    print_table(("Operator", "Spread: ms", "Time", "Memory", "Crowded: ms", "Time", "Memory"), rows, wanted)
    rows = {name: hard_input_cells(SEARCH_COLUMNS, make, 16_384) for name, make in SEARCHES.items()}
    print_table(("Points", *SEARCH_COLUMNS), rows, wanted)
    makers = {name: functools.partial(points_only, cloud) for name, cloud in CLOUDS.items()}
    rows = {name: hard_input_cells(SAMPLING_COLUMNS, make, 16_384) for name, make in makers.items()}
    print_table(("Points", *SAMPLING_COLUMNS), rows, wanted)
    makers = {name: functools.partial(solid_with_scores, boxes) for name, boxes in BOXES.items()}
    rows = {name: hard_input_cells(NMS_COLUMNS, make, 3000) for name, make in makers.items()}
    print_table(("Boxes", *NMS_COLUMNS), rows, wanted)


if __name__ == "__main__":
    main()
