import math

import pytest
import torch
import torchvision

import driveops
from tests.support import assert_close, assert_equal


def value_and_gradient(function, logits):
    loss = function(logits := logits.clone().requires_grad_())
    return loss, *torch.autograd.grad(loss.sum(), logits)


@pytest.mark.parametrize("gamma", [0, 1.5, 2])
def test_sigmoid_against_torchvision(gamma, device):
    logits, labels = 4 * torch.randn(50, 7), torch.randint(-1, 8, (50,))
    one_hot = (labels[:, None] == torch.arange(7)).float()
    expected = value_and_gradient(
        lambda x: torchvision.ops.sigmoid_focal_loss(x, one_hot, 0.3, gamma).sum() / 50, logits
    )
    labels = labels.to(device)
    assert_close(
        value_and_gradient(lambda x: driveops.sigmoid_focal_loss(x, labels, gamma, 0.3), logits.to(device)), expected
    )


def test_gaussian_by_hand(device):
    """Every p is ½. Two peaks lose ln 2 / 4 each, as does the cold cell, and the warm one a sixteenth of that."""
    logits, heat = torch.zeros(4, device=device), torch.tensor([1, 1, 0, 0.5], device=device)
    each = math.log(2) / 4 * torch.tensor([1, 1, 1, 1 / 16])
    assert_close(driveops.gaussian_focal_loss(logits, heat, reduction="none"), each)
    assert_close(driveops.gaussian_focal_loss(logits, heat, reduction="sum"), each.sum())
    assert_close(driveops.gaussian_focal_loss(logits, heat), each.sum() / 2)
    assert_close(driveops.gaussian_focal_loss(logits[2:], heat[2:]), each[2:].sum())


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-5), (torch.float64, 1e-13)], ids=["f32", "f64"])
@pytest.mark.parametrize(("alpha", "beta"), [(2, 4), (0.7, 2.5)])
def test_each_loss_is_accurate_however_small(dtype, error, alpha, beta, device):
    logits = torch.linspace(-20, 20, 801, dtype=dtype)
    heat = torch.rand(801, dtype=dtype).masked_fill(torch.rand(801) < 0.5, 1)

    def exactly(logit, t):
        odds = math.exp(-logit if t == 1 else logit)
        return (odds / (1 + odds)) ** alpha * math.log1p(odds) * (1 if t == 1 else (1 - t) ** beta)

    expected = torch.tensor(list(map(exactly, logits.tolist(), heat.tolist())), dtype=dtype)
    found = driveops.gaussian_focal_loss(logits.to(device), heat.to(device), alpha, beta, "none")
    torch.testing.assert_close(found.cpu(), expected, rtol=error, atol=1e-36)


@pytest.mark.parametrize("gamma", [0, 2])
def test_extreme_logits(gamma, device):
    """A masked logit costs nothing, one that is far wrong costs its size, and NaN shows."""
    logits = torch.tensor([[math.inf, -math.inf], [-1e4, 1e4], [math.nan, -200]], device=device)
    labels = torch.zeros(3, dtype=torch.int32, device=device)
    found = value_and_gradient(lambda x: driveops.sigmoid_focal_loss(x, labels, gamma, reduction="none"), logits)
    assert_equal(found[0], torch.tensor([[0, 0], [2500, 7500], [math.nan, 0]]))
    assert_equal(found[1], torch.tensor([[0, 0], [-0.25, 0.75], [math.nan, 0]]))


def test_a_sum_of_halves_does_not_overflow(device):
    logits = torch.full((100, 10), 100.0, dtype=torch.float16, device=device)
    assert_close(driveops.gaussian_focal_loss(logits, torch.zeros_like(logits)), torch.tensor(1e5))
