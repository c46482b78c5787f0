import pytest
import torch

from driveops.data import Frame
from examples import train_detector
from tests.support import ROOT, assert_close, run_python

TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2)

ONE_STEP = """
import sys, torch
from examples.train_detector import Detector, batch_loss, street

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(Detector())
batch_loss(model, [street(rank)]).backward()
torch.save([parameter.grad for parameter in model.parameters()], f"{sys.argv[1]}/{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_ranks_get_the_gradients_of_the_joined_batch(tmp_path):
    (script := tmp_path / "step.py").write_text(ONE_STEP)
    run_python(*TORCHRUN, script, tmp_path)
    model = train_detector.Detector()
    train_detector.batch_loss(model, [train_detector.street(0), train_detector.street(1)]).backward()
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), [parameter.grad for parameter in model.parameters()])


@pytest.mark.slow
def test_the_script_runs_under_torchrun(tmp_path):
    printed = run_python(*TORCHRUN, ROOT / "examples/train_detector.py", "--steps", 5, "--streets", 2, cwd=tmp_path)
    assert printed.count("BEV average precision") == 1
    assert (tmp_path / "driveops-detections.png").read_bytes().startswith(b"\x89PNG")


def test_average_precision_by_hand():
    """Ranked: a hit, its duplicate, a car out of range, a hit. One of the three cars in range is missed."""
    cars = torch.tensor([[x, 0.0, 0, 4, 2, 2, 0] for x in (0, 10, 20, 41)])
    detections = (cars[[0, 0, 3, 1]], torch.tensor([0.9, 0.8, 0.7, 0.6]))
    assert train_detector.average_precision([Frame(cars, boxes=cars)], [detections]) == pytest.approx((1 + 2 / 3) / 3)
