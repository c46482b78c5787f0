"""torch's utilities see into a `SparseTensor`, and what comes out can still be undone by an inverse layer."""

import copy
import io
import pickle

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint
from torch.utils.data._utils.pin_memory import pin_memory

from driveops import nn
from tests.ops.sparse.backbone import encoder, scans, voxelized
from tests.support import assert_close, assert_equal


def downsampled(count=60):
    with torch.no_grad():
        return nn.SparseConv3d(4, 3, 3, 2, 1)(voxelized(scans(count, 9)))


def described(x):
    return x.features, x.cells, torch.tensor([x.batch_size, *x.grid_size])


@pytest.mark.parametrize(
    "rebuild",
    [
        pytest.param(lambda x: pytree.tree_map(torch.clone, x), id="pytree"),
        pytest.param(lambda x: pickle.loads(pickle.dumps(x)), id="pickle"),
        pytest.param(lambda x: x.to(torch.float64).to("cpu", torch.float32, non_blocking=True), id="to"),
        copy.deepcopy,
    ],
)
def test_round_trips(rebuild):
    x, up = downsampled(), nn.SparseInverseConv3d(3, 2, 3)
    assert_equal(described(up(rebuild(x))), described(up(x)))


def test_to():
    x = downsampled()
    assert x.to("cpu") is x
    moved = x.to("meta", torch.float16)
    leaves = [(leaf.device.type, leaf.dtype) for leaf in pytree.tree_leaves(moved)]
    assert leaves == [("meta", torch.float16), ("meta", torch.int32), ("meta", torch.int32)]
    with pytest.raises(TypeError, match="features must have dtype"):
        x.to(torch.int32)


def test_a_data_loader_pins_every_tensor(monkeypatch):
    """Real pinning needs an accelerator."""
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor.clone()) or pinned[-1])
    x = downsampled()
    batch = pin_memory({"x": x})
    assert [id(leaf) for leaf in pytree.tree_leaves(batch)] == [id(each) for each in pinned]
    assert_equal(described(batch["x"]), described(x))


def test_a_saved_program_takes_and_returns_one():
    up, x, other = nn.SparseInverseConv3d(3, 2, 3), downsampled(), downsampled(200)
    rows = torch.export.ShapesCollection()
    for leaf in pytree.tree_leaves(x):
        rows[leaf] = {0: torch.export.Dim.DYNAMIC}
    torch.export.save(torch.export.export(up, (x,), dynamic_shapes=rows), file := io.BytesIO())
    assert_equal(described(torch.export.load(file).module()(other)), described(up(other)))


def test_vmap_over_the_features():
    x, layer = downsampled(), nn.SubMConv3d(3, 2, 3)
    features = torch.randn(2, *x.features.shape)
    expected = torch.stack([layer(x.with_features(each)).features for each in features])
    assert_equal(torch.vmap(lambda each: layer(x.with_features(each)))(features).features, expected)


def step(model, x, run=lambda block, x: block(x)):
    x = x.with_features(features := x.features.clone().requires_grad_())
    for block in model:
        x = run(block, x)
    x.features.float().square().sum().backward()
    gradients = [each.grad for each in model.parameters()]
    return x.features, features.grad, *[getattr(each, "full_tensor", each.clone)() for each in gradients]


def test_checkpointing():
    model, x = encoder(), voxelized(scans(90, 40))
    checkpointed = step(copy.deepcopy(model), x, lambda block, x: checkpoint(block, x, use_reentrant=False))
    assert_equal(checkpointed, step(model, x))


@pytest.fixture
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_fully_shard(one_rank, dtype):
    layers = [nn.SubMConv3d(4, 5, 3), nn.SparseConv3d(5, 5, 2, 2), nn.SparseInverseConv3d(5, 3, 2)]
    model, x = nn.SparseSequential(*layers), voxelized(scans(90, 40))
    sharded = copy.deepcopy(model)
    for module in (*sharded, sharded):
        fully_shard(module, mesh=one_rank, mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
    results, expected = step(torch.nn.ModuleList([sharded]), x), step(model.to(dtype), x.to(dtype))
    assert results[0].dtype is dtype
    assert_close([each.to(dtype) for each in results], expected)
