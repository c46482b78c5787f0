"""Whole detectors after export, from raw points to final boxes, against eager. Run it from the repository's root:

python -m benchmarks.exported_models
"""

import itertools
import tempfile
from pathlib import Path

import onnx
import torch

from driveops.bench.timing import interleave
from examples import train_detector
from tests.export.pointpillars import PointPillars, fitted
from tests.export.running import in_onnxruntime
from tests.support import assert_close

SCANS = [train_detector.street(seed).points for seed in range(5)]


def exported(model, suffix, folder):
    path = Path(folder) / f"{type(model).__name__}{suffix}"
    train_detector.export(model, SCANS[0], path)
    return in_onnxruntime(onnx.load(path)) if suffix == ".onnx" else torch._inductor.aoti_load_package(str(path))


def as_program(model):
    return torch.export.export(model, (SCANS[0],), dynamic_shapes=({0: torch.export.Dim("points", min=0)},)).module()


def on_each_scan_in_turn(run):
    scans = itertools.cycle(SCANS)
    return lambda: run(next(scans))


torch.manual_seed(0)
MODELS = {
    "The example": train_detector.PointsToBoxes(train_detector.Detector()).eval().requires_grad_(False),
    "PointPillars": fitted(PointPillars(), SCANS[0]),
}
for name, model in MODELS.items():
    with tempfile.TemporaryDirectory() as folder:
        routes = {
            "eager": model,
            "onnxruntime": exported(model, ".onnx", folder),
            "torch.export": as_program(model),
            "AOTInductor": exported(model, ".pt2", folder),
        }
        for run, points in itertools.product(routes.values(), SCANS):
            assert_close(list(run(points)), model(points), tolerance=1e-4)
        timings = interleave({route: on_each_scan_in_turn(run) for route, run in routes.items()}, SCANS[0].device, 10)
    eager = timings["eager"].milliseconds
    cells = [
        f"{route} {each.milliseconds:.1f} ms ({each.milliseconds / eager:.2f}×)" for route, each in timings.items()
    ]
    print(name, *cells, sep=", ", flush=True)
