import json
from pathlib import Path
from unittest import mock

import pytest
import torch
from PIL import Image

import driveops
from driveops.bench import stock
from driveops.cli.demo.inputs import network_cameras
from driveops.data import Camera, Frame, simulate_street
from driveops.ops._shared.voxel_grid import cpu as voxelize_kernels
from tests.support import run_python


def test_info(driveops_command):
    status, printed = driveops_command("info")
    assert status == 0
    assert torch.__version__.partition("+")[0] in printed
    assert ["deform_conv2d", "Numba", "kernel"] in [line.split()[:3] for line in printed.splitlines()]


def test_version(driveops_command):
    assert driveops_command("--version") == (0, f"driveops {driveops.__version__}\n")


def test_a_console_without_unicode():
    assert "4 ? 64" in run_python(
        "-m", "driveops", "plan", "add_relu", "300", "--platform", "ascend910b", PYTHONIOENCODING="ascii"
    )


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (("add_relu", "300"), "4 × 64 + 1 × 44"),
        (("max_pool2d", "6x64x128x352"), "48 × 512"),
        (("dynamic_voxelize", "34688"), "23 × 1,445 + 1 × 1,453"),
        (("deform_conv2d", "6,256,58,100"), "12 × 8 + 36 × 7"),
        (("deformable_aggregation", "1,900,13,6,4,256,8", "--dtype", "f16"), "tile    320"),
    ],
)
def test_plan(driveops_command, arguments, line):
    status, printed = driveops_command("plan", *arguments, "--platform", "ascend910b")
    assert status == 0
    assert line in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "conv", "1"), "the operator must be one of"),
        (("plan", "max_pool2d", "1,2"), "must be N,C,H,W"),
        (("plan", "add_relu", "-", "--platform", "gpu"), "platform must be one of"),
        (("demo", "gone.json"), "gone.json: No such file"),
        (("demo", "-o", "nowhere/a.png"), "a folder that exists"),
        (("demo", "-o", "kept.png"), "kept.png exists"),
        (("bench", "-o", "kept.json"), "kept.png exists"),
        (("bench", "conv"), "an operator must be one of"),
        (("bench", "--device", "abacus"), "--device must be"),
        (("bench", "--dtype", "f8"), "--dtype"),
        (("demo", "--colour"), "No such option"),
        (("voxelize", "a.bin", "--size", 1, 1, 1, "--range", 5, 5, 5, 1, 1, 1), "got (5.0, 5.0, 5.0, 1.0, 1.0, 1.0)"),
        (("warmup", "conv"), "an operator must be one of"),
    ],
)
def test_errors_are_one_line_and_write_nothing(driveops_command, arguments, message):
    Path("kept.png").write_text("mine")
    status, _ = driveops_command(*arguments)
    assert message in status
    assert "\n" not in status
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("kept.png", "mine")]


def test_an_error_without_a_message_is_named(driveops_command, monkeypatch):
    monkeypatch.setattr("driveops.plan", mock.Mock(side_effect=MemoryError))
    assert driveops_command("plan", "add_relu", "1")[0] == "driveops: MemoryError"


def test_demo_on_the_real_frame(driveops_command, real_data):
    Path("driveops-demo.png").write_text("mine")
    status, printed = driveops_command("demo", real_data / "nuscenes" / "frame.json")
    assert status == 0
    for word in ("34,688 points", "random", "max_pool2d", "add_relu", "deform_conv2d", "voxelize", "aggregation"):
        assert word in printed
    assert Path("driveops-demo.png").read_text() == "mine"
    with Image.open("driveops-demo-2.png") as picture:
        assert len(picture.getcolors(1 << 24)) > 1000


def test_demo_fails_on_a_wrong_result(driveops_command, monkeypatch):
    street = simulate_street(cameras=False)
    one_camera = Frame(street.points, network_cameras(street)[:1])
    monkeypatch.setattr("driveops.data.simulate_street", lambda: one_camera)
    monkeypatch.setattr(voxelize_kernels, "_voxelize", lambda *arguments: arguments[-1].fill_(100))
    status, _ = driveops_command("demo")
    assert status == "driveops: over tolerance: dynamic_voxelize"
    assert not list(Path().iterdir())


@pytest.mark.parametrize("size", [(900, 1600), (1, 3_000_000), (3_000_000, 1), (1, 1)])
def test_the_demo_crops_an_image_of_any_shape(size):
    """The point in the middle of the columns stays there."""
    intrinsics = torch.tensor([[9, 0, size[1] / 2], [0, 9, 0], [0, 0, 1]])
    camera = Camera("front", intrinsics, torch.eye(4), torch.full((3, *size), 7, dtype=torch.uint8))
    (fitted,) = network_cameras(Frame(torch.zeros(1, 3), (camera,)))
    assert (fitted.image.shape, fitted.image.unique().tolist()) == ((3, 256, 704), [7])
    assert fitted.project(torch.tensor([0.0, 0, 1]))[0] == pytest.approx(0.5, abs=0.2 if size[0] == 1 else 1e-6)


def test_the_stock_convolution_is_the_same_operator():
    arguments = (torch.randn(2, 3, 5, 6), torch.randn(2, 18, 3, 3), torch.randn(4, 3, 3, 3), torch.randn(4), 2, 1, 1)
    arguments += (torch.rand(2, 9, 3, 3),)
    expected = pytest.importorskip("torchvision").ops.deform_conv2d(*arguments)
    torch.testing.assert_close(stock.deform_conv2d(*arguments), expected)


def test_bench(driveops_command):
    status, printed = driveops_command("bench", "dynamic_voxelize", "--seconds", "0")
    assert status == 0
    assert "ten sweeps" in printed
    (row,) = json.loads(Path("driveops-bench.json").read_text())["rows"]
    assert (row["error"], row["peers"][0]["name"], row["limit"]) == (0, "eager", "copy")
    assert 4e6 < row["ours"]["peak_bytes"] < 5e6  # Its output, and no more.
    assert Path("driveops-bench.png").read_bytes().startswith(b"\x89PNG")


def test_bench_times_no_wrong_result(driveops_command, monkeypatch):
    monkeypatch.setattr(voxelize_kernels, "_voxelize", lambda *arguments: arguments[-1].zero_())
    status, _ = driveops_command("bench", "dynamic_voxelize")
    assert "off the reference" in status
    assert not list(Path().iterdir())
