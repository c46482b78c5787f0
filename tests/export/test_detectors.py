"""Whole detectors, from raw points to final boxes, outside eager mode."""

import onnx
import pytest
import torch

import driveops
from examples import train_detector
from tests.export.pointpillars import PointPillars, fitted
from tests.export.running import in_onnxruntime
from tests.support import ROOT, assert_close, run_python, slow


def example():
    return train_detector.PointsToBoxes(train_detector.Detector()).eval().requires_grad_(False)


def scan(seed):
    return train_detector.street(seed).points


def assert_same_boxes(run, model):
    """On scans of several sizes: also one point, points that are all out of range, and none."""
    points = scan(2)
    assert len(model(points)[0]) > 1
    for each in (points, points[::7].contiguous(), points[:1], points[:5] + 500, points[:0]):
        assert_close(list(run(each)), model(each), tolerance=1e-4)  # A dozen layers.


@pytest.mark.slow
def test_the_example_in_onnxruntime(tmp_path):
    model = example()
    train_detector.export(model, scan(1), tmp_path / "model.onnx")
    assert_same_boxes(in_onnxruntime(onnx.load(tmp_path / "model.onnx")), model)


def test_the_example_as_an_exported_program():
    model = example()
    program = torch.export.export(model, (scan(1),), dynamic_shapes=({0: torch.export.Dim("points", min=0)},))
    assert_same_boxes(program.module(), model)


@pytest.mark.slow
def test_the_example_under_aotinductor(tmp_path):
    model = example()
    train_detector.export(model, scan(1), tmp_path / "model.pt2")
    assert_same_boxes(torch._inductor.aoti_load_package(str(tmp_path / "model.pt2")), model)


@pytest.mark.parametrize("is_optimized", [False, slow(True)])
def test_pointpillars_in_onnxruntime(is_optimized, tmp_path):
    model = fitted(PointPillars(width=16, depths=(1, 0)), scan(1))
    exported = driveops.optimize_for_inference(model, scan(1)) if is_optimized else model
    train_detector.export(exported, scan(1), tmp_path / "model.onnx")
    assert_same_boxes(in_onnxruntime(onnx.load(tmp_path / "model.onnx")), model)


@pytest.mark.slow
def test_the_script_exports(tmp_path):
    run_python(ROOT / "examples/train_detector.py", "--steps", 5, "--streets", 2, "--export", "cars.onnx", cwd=tmp_path)
    boxes, scores = in_onnxruntime(onnx.load(tmp_path / "cars.onnx"))(scan(2))
    assert boxes.shape == (len(scores), 7)
