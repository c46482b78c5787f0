import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import driveops
from tests.support import DTYPES, assert_close, assert_equal


def test_by_hand(device):
    x = torch.tensor([1.0, -2.0, 0.5, math.nan, math.inf], device=device, requires_grad=True)
    output = driveops.add_relu(x, torch.tensor([2.0, 1.0, -0.5, 1.0, -math.inf], device=device))
    assert_equal(output, torch.tensor([3.0, 0.0, 0.0, math.nan, math.nan]))
    output.backward(torch.tensor([5.0, math.nan, 7.0, 8.0, 9.0], device=device))
    assert_equal(x.grad, torch.tensor([5.0, 0.0, 0.0, 8.0, 9.0]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_value_rounds_as_in_torch(dtype, device):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(dtype)
    y = x[torch.randperm(len(x))]
    for other in (y, x.roll(3), x.roll(1500)):
        assert_equal(driveops.add_relu(x, other), torch.relu(x + other))


def test_promotes_as_torch_does(device):
    for first, second in itertools.permutations(DTYPES, 2):
        x, y = torch.randn(2, 37, device=device).to(first), torch.randn(2, 37, device=device).to(second)
        assert_equal(driveops.add_relu(x, y), torch.relu(x + y))
        assert_equal(driveops.add_relu_(x.clone(), y), x.clone().add_(y).relu_())


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=5))
def test_broadcasts_as_torch_does(device, shapes):
    x, y = (torch.randn(shape, device=device, requires_grad=True) for shape in shapes.input_shapes)
    ours, theirs = driveops.add_relu(x, y), torch.relu(x + y)
    assert_equal(ours, theirs)
    grad = torch.rand_like(theirs)
    assert_close(torch.autograd.grad(ours, (x, y), grad), torch.autograd.grad(theirs, (x, y), grad))


def test_keeps_the_memory_format(device):
    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    assert driveops.add_relu(x, x.contiguous()).stride() == x.stride()


class TestInPlace:
    def test_overwrites_returns_and_bumps_the_version(self, device):
        x, y = torch.randn(4, 70, device=device), torch.randn(70, device=device)
        expected, version = torch.relu(x + y), x._version
        assert driveops.add_relu_(x, y) is x
        assert_equal(x, expected)
        assert x._version > version

    def test_leaves_the_gaps_of_a_view_alone(self, device):
        whole = torch.full((4, 6), -1.0, device=device)
        driveops.add_relu_(whole[::2, ::2], torch.tensor(3.0, device=device))
        assert whole.tolist() == [[2, -1] * 3, [-1] * 6] * 2

    def test_operands_may_overlap(self, device):
        x = torch.randn(100, device=device)
        expected = torch.relu(x[1:] + x[:-1])
        assert_equal(driveops.add_relu_(x[1:], x[:-1]), expected)

    def test_gradient(self):
        x, y = torch.randn(3, 4).double().requires_grad_(), torch.randn(4).double().requires_grad_()
        assert torch.autograd.gradcheck(lambda x, y: driveops.add_relu_(x * 2, y), (x, y))

    def test_autograd_notices_an_overwritten_tensor(self):
        saved = torch.randn(5, requires_grad=True).exp()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            driveops.add_relu_(saved, torch.ones(5)).sum().backward()

    def test_refusals_change_nothing(self):
        leaf = torch.ones(3, requires_grad=True)
        with pytest.raises(RuntimeError, match="leaf"):
            driveops.add_relu_(leaf, leaf)
        with pytest.raises(ValueError, match="y must broadcast to the shape of x"):
            driveops.add_relu_(leaf.detach(), torch.ones(2, 3))
        with pytest.raises(ValueError, match="x must not be an expanded tensor"):
            driveops.add_relu_(leaf.detach().expand(2, 3), torch.ones(2, 3))
        assert leaf.tolist() == [1, 1, 1]

    def test_opcheck_compile_and_export(self):
        class Model(torch.nn.Module):
            def forward(self, x, y):
                return driveops.add_relu_(x, y)

        x, y = torch.randn(2, 3, 4)
        torch.library.opcheck(torch.ops.driveops.add_relu_.default, (x.clone(), y))
        compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager")
        for model in (compiled, torch.export.export(Model(), (x.clone(), y)).module()):
            model(overwritten := x.clone(), y)
            assert_equal(overwritten, torch.relu(x + y))
