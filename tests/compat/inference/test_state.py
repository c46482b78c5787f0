"""The copy beside its original, its checkpoints, and torch's tools."""

import copy
import io

import pytest
import torch
from torch import nn

import driveops
from driveops import optimize_for_inference
from tests.compat.inference.support import Wired, checked, count_norms, residual, with_statistics
from tests.support import assert_close, assert_equal, slow

X = torch.randn(2, 32, 6, 7, generator=torch.Generator().manual_seed(0))


def model(seed=0):
    torch.manual_seed(seed)
    return with_statistics(nn.Sequential(Wired(residual, 32), nn.Conv2d(32, 3, 1)), seed)


def test_the_original_is_left_alone():
    original = model().train()
    state = copy.deepcopy(original.state_dict())
    kinds = [type(each) for each in original.modules()]
    optimized = optimize_for_inference(original, X)
    for parameter in optimized.parameters():
        parameter.zero_()
    assert all(each.training for each in original.modules())
    assert all(each.requires_grad for each in original.parameters())
    assert [type(each) for each in original.modules()] == kinds
    assert_equal(list(original.state_dict().values()), list(state.values()))


def test_training_is_refused():
    with pytest.raises(RuntimeError, match="cannot be trained"):
        checked(model(), X).train()(X)


def test_an_edited_weight_takes_effect():
    original = model()
    optimized = checked(original, X)
    for each in (original, optimized):
        each[0].conv2.weight.data[:, :5] *= -2
    assert_close(optimized(X), original(X))
    with pytest.raises(AttributeError):
        optimized[0].bn1.weight  # noqa: B018


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("of_optimized", [False, True])
def test_a_checkpoint_takes_effect(of_optimized, assign):
    other = model(seed=1)
    state = (optimize_for_inference(other) if of_optimized else other).state_dict()
    before = copy.deepcopy(state)
    optimized = checked(model(), X)
    for _ in range(2):
        optimized.load_state_dict(state, assign=assign)
        assert_close(optimized(X), other(X))
    assert_equal(list(state.values()), list(before.values()))


def test_a_checkpoint_of_part_of_the_model():
    original = model()
    optimized = checked(original, X)
    other = model(seed=1)
    for each in (original, optimized):
        each[0].load_state_dict(other[0].state_dict())
        each.load_state_dict({"1.bias": torch.ones(3)}, strict=False)
    assert_close(optimized(X), original(X))
    with pytest.raises(RuntimeError, match=r"all or none of .* lacks \['0.bn1.weight'"):
        optimized.load_state_dict({"0.conv1.weight": other[0].conv1.weight}, strict=False)
    with pytest.raises(RuntimeError, match=r"0.bn1.bias must have shape \(32,\), got \(1,\)"):
        optimized.load_state_dict(other.state_dict() | {"0.bn1.bias": torch.ones(1)})


def test_a_layer_with_two_names_is_loaded_rightly():
    original, other = model(), model(seed=1)
    for each in (original, other):
        each[0].alias = each[0].conv1
    optimized = checked(original, X)
    optimized.load_state_dict(other.state_dict())
    assert_close(optimized(X), other(X))


def test_a_checkpoint_of_spconv_is_converted_before_it_is_folded():
    def network():
        return with_statistics(driveops.nn.SparseSequential(driveops.nn.SubMConv3d(2, 5, 3), nn.BatchNorm1d(5)))

    other = network()
    state = other.state_dict()
    state["0.weight"] = state["0.weight"].movedim(4, 0).contiguous()
    optimized = optimize_for_inference(network())
    optimized.load_state_dict(state)
    x = driveops.SparseTensor.from_dense(torch.randn(1, 2, 3, 3, 3))
    assert_close(optimized(x).features, other(x).features)


def test_copies_and_pickles_work_and_still_load():
    optimized = checked(model(), X)
    torch.save(optimized, file := io.BytesIO())
    file.seek(0)
    other = model(seed=1)
    for each in (torch.load(file, weights_only=False), copy.deepcopy(optimized), optimize_for_inference(optimized, X)):
        assert count_norms(each) == 0
        assert each.optimizations == optimized.optimizations
        assert_equal(each(X), optimized(X))
        each.load_state_dict(other.state_dict())
        assert_close(each(X), other(X))


def test_other_dtypes_and_gradients_of_the_input():
    original = model()
    optimized = checked(original, X)
    with torch.autocast("cpu"):
        actual, expected = optimized(X), original(X)
    assert_close(actual, expected, tolerance=2**-5)  # Three layers, each rounded at other places.
    x = X.clone().requires_grad_()
    assert_close(*[torch.autograd.grad(each(x).square().sum(), x) for each in (optimized, original)])
    assert_close(optimized.double()(X.double()), original.double()(X.double()), tolerance=1e-6)  # Folded in f32.


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_compiles_and_exports(backend):
    original = model()
    optimized = optimize_for_inference(original)
    compiled = torch.compile(optimized, fullgraph=True, backend=backend)
    for x in (X, X[:, :, :5, :4], X[:, :, :4, :3]):
        assert_close(compiled(x), original(x))
    assert_close(torch.export.export(optimized, (X,)).module()(X), original(X))
