import copy

import pytest
import torch
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

from tests.ops.sparse.backbone import Detector, encoder, scans, voxelized
from tests.support import AsModule, assert_close, run_python, slow

# Batch norm divides by the spread of a few dozen sites, and compilers sum in another order.
TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()


def exported(model):
    sizes = [{0: Dim.DYNAMIC}] * 2
    return torch.export.export(model, (scans(50, 70),), dynamic_shapes=(sizes,)).module()


WAYS = {
    "default": lambda model: torch.compile(model, backend="aot_eager"),
    "fullgraph": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": exported,
}


def step(model, batch):
    """The outputs, the gradients and the running statistics."""
    maps, boxes = model(batch)
    return maps, boxes, *torch.autograd.grad(maps.square().sum(), list(model.parameters())), *model.buffers()


def assert_same_steps(wrap, model, batches):
    wrapped = wrap(copy.deepcopy(model))
    for batch in batches:
        assert_close(step(wrapped, batch), step(model, batch), TOLERANCE)


@pytest.mark.parametrize("training", [True, slow(False)], ids=["train", "eval"])
@pytest.mark.parametrize("way", ["default", slow("fullgraph"), "export"])  # The test with Inductor has a full graph.
def test_a_detector_compiles(way, training):
    assert_same_steps(WAYS[way], Detector().train(training), [scans(300, 200), scans(90, 400), scans(40, 30)])


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("way", [slow("fullgraph"), "export"])
def test_norms_in_a_sequence_take_scans_with_nothing_in_range(way, training):
    model, outside = Detector(residual=False).train(training), [scan + 99 for scan in scans(20, 30)]
    assert_same_steps(WAYS[way], model, [scans(300, 200), outside, scans(40, 30)])


def test_a_norm_that_is_called_directly_refuses_no_sites_aloud():
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        exported(Detector())([scan + 99 for scan in scans(20, 30)])


def test_with_inductor():
    def wrap(model):
        return torch.compile(model, fullgraph=True, dynamic=True)

    assert_same_steps(wrap, Detector(), [scans(300, 200), scans(90, 400), scans(40, 30)])


def test_a_checkpointed_block_compiles():
    block = encoder()[:1]
    model = AsModule(lambda batch: checkpoint(block, voxelized(batch), use_reentrant=False).features)
    batch = scans(90, 40)
    results = [each(batch) for each in (torch.compile(model, backend="aot_eager", fullgraph=True), model)]
    gradients = [torch.autograd.grad(each.square().sum(), list(block.parameters())) for each in results]
    assert_close([results[0], *gradients[0]], [results[1], *gradients[1]], TOLERANCE)


FIRST_CALLS = """
import torch, driveops
from tests.ops.sparse.backbone import encoder, scans, voxelized
from tests.support import assert_close

layers = encoder()[:2].requires_grad_(False)
model = lambda batch: layers(voxelized(batch)).features
compiled = torch.compile(model, backend="aot_eager")
for count in (500, 300, 100):
    batch = scans(count)
    result = compiled(batch)
    with driveops.backend("reference"):
        assert_close(result, model(batch), 1e-4)
"""


@pytest.mark.slow
def test_kernels_compile_and_load_within_a_compiled_call(tmp_path):
    for _ in ("cold", "warm"):
        run_python("-c", FIRST_CALLS, DRIVEOPS_CACHE_DIR=tmp_path)
        assert any(tmp_path.iterdir())
