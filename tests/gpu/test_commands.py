"""`driveops check` and `driveops warmup` on the GPU backend."""

import dataclasses

import pytest
import torch

from driveops.bench import workloads
from driveops.core import backends, proving
from driveops.core.operator import OPERATORS
from driveops.ops.sparse.samples import SUBMANIFOLD_CONV3D

typer = pytest.importorskip("typer")
pytestmark = pytest.mark.gpu_only


def test_check_passes_and_then_finds_a_kernel_that_is_wrong_only_on_large_work(guarded, device, monkeypatch, capsys):
    from driveops.cli.check import check
    from driveops.cli.options import Dtype

    with guarded("warn"):
        check(["dynamic_voxelize"], [Dtype.f32], str(device))
    assert "backend: Triton kernel" in capsys.readouterr().out
    kernel = OPERATORS["dynamic_voxelize"].kernel("gpu")

    def wrong_far_in(cells, *arguments):
        kernel(cells, *arguments)
        cells[1020:] = 0

    monkeypatch.setitem(OPERATORS["dynamic_voxelize"]._kernels, "gpu", wrong_far_in)
    with guarded("warn"), pytest.raises(typer.Exit) as stopped:
        check(["dynamic_voxelize"], [Dtype.f16], str(device))
    assert stopped.value.exit_code == 1
    assert "of its trial, it differed from the reference" in capsys.readouterr().out


def test_after_warmup_nothing_is_tried_or_timed(guarded, device, monkeypatch, capsys):
    from driveops.cli.options import Dtype
    from driveops.cli.warmup import warmup

    monkeypatch.setattr(proving, "_RUNS", 1)
    arguments = SUBMANIFOLD_CONV3D.small(3) | {"bias": None}
    real = next(
        each for each in workloads.all_workloads() if each.operator == "submanifold_conv3d" and "train" in each.passes
    )
    tensors = (arguments["features"], arguments["cells"], arguments["weight"])

    def submanifold_conv3d(features, cells, weight):
        return SUBMANIFOLD_CONV3D.function(features, cells, arguments["grid_size"], 2, weight=weight)

    small = dataclasses.replace(real, function=submanifold_conv3d, make_arguments=lambda: tensors)
    monkeypatch.setattr(workloads, "all_workloads", lambda: [small])
    with guarded("strict") as folder:
        warmup(["submanifold_conv3d"], [Dtype.f16], str(device))
    assert f"choices are in {folder}" in capsys.readouterr().out
    assert list(folder.glob("*.choice"))
    monkeypatch.setattr(proving, "clock", None)
    monkeypatch.setattr(proving._Examination, "verdict", None)
    with guarded("strict"):
        SUBMANIFOLD_CONV3D.run(SUBMANIFOLD_CONV3D.place(arguments, device, torch.float16))


@pytest.mark.parametrize(("capability", "serves"), [((6, 1), False), ((7, 5), True), ((9, 0), True)])
def test_which_gpus_are_offered_the_kernels(capability, serves, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert backends._triton_serves.__wrapped__(torch.device("cuda"), on_any_device=False) == serves
