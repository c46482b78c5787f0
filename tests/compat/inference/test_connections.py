"""What is merged, and what must not be, however a model is wired."""

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import driveops
from driveops import optimize_for_inference
from tests.compat.inference.support import Wired, checked, count_norms, residual, with_statistics
from tests.support import assert_close, assert_equal

both_ways = pytest.mark.parametrize("examples", [True, False], ids=["watched", "traced"])


def used_twice(m, x):
    y = m.conv1(x)
    return m.bn1(y) * y


def returned_before_the_norm(m, x):
    y = m.conv1(x)
    return m.bn1(y), y


def returned_before_the_relu(m, x):
    y = m.bn1(m.conv1(x))
    return m.relu(y), y


def edited_before_the_norm(m, x):
    y = m.conv1(x)
    y += 1
    return m.bn1(y)


def adds_into_its_input(m, x):
    x += m.bn1(m.conv1(x))
    return x


def repeated(m, x):
    for _ in range(2):
        x = m.relu(m.bn1(m.conv1(x)))
    return x


def under_its_own_autocast(m, x):
    with torch.autocast("cpu", enabled=False):
        return m.bn1(m.conv1(x)) + x


def copied_before_the_norm(m, x):
    y = m.conv1(x)
    return m.bn1(y) * x.new_tensor(y)


def viewed_after_contiguous(m, x):
    y = m.conv1(x)
    return m.conv2(y.contiguous()).sum() + y.view(2, -1)


def edited_through_a_view(m, x):
    y = m.conv1(x)
    rows = y.flatten(1).mul_(2)
    return m.conv2(y).sum() + rows @ torch.ones(120)


# Each with how many norms are folded, and whether a sum is absorbed.
WIRINGS = {
    "residual": (residual, 2, True),
    "ReLU as a function": (lambda m, x: functional.relu(m.bn1(m.conv1(x))), 1, False),
    "sum without a ReLU": (lambda m, x: x + m.bn1(m.conv1(x)), 1, True),
    "two branches": (lambda m, x: (m.bn1(m.conv1(x)) + m.bn2(m.conv2(x))).relu(), 2, True),
    "add_relu": (lambda m, x: driveops.add_relu(m.bn1(m.conv1(x)), x), 1, True),
    "repeated": (repeated, 1, False),
    "crossed": (lambda m, x: m.bn1(m.conv2(m.bn2(m.conv1(x)))), 2, False),
    "ReLU before the sum": (lambda m, x: m.relu(m.bn1(m.conv1(x))) + x, 1, False),
    "weighted sum": (lambda m, x: torch.add(m.bn1(m.conv1(x)), x, alpha=2), 1, False),
    "sum with a number": (lambda m, x: m.relu(m.bn1(m.conv1(x)) + 1), 1, False),
    "sum into the input": (adds_into_its_input, 1, False),
    "ReLU also elsewhere": (lambda m, x: m.relu(m.relu(m.bn1(m.conv1(x))) - 0.5), 1, False),
    "ReLU after one call of two": (lambda m, x: m.bn1(m.conv1(m.relu(m.bn1(m.conv1(x))))), 1, False),
    "returned before the ReLU": (returned_before_the_relu, 1, False),
    "ReLU before the norm": (lambda m, x: m.bn1(m.relu(m.conv1(x))), 0, False),
    "norm first": (lambda m, x: m.conv1(m.relu(m.bn1(x))), 0, False),
    "one norm for two layers": (lambda m, x: m.bn1(m.conv2(m.bn1(m.conv1(x)))), 0, False),
    "two norms for one layer": (lambda m, x: m.bn2(m.conv1(m.bn1(m.conv1(x)))), 0, False),
    "used twice": (used_twice, 0, False),
    "returned before the norm": (returned_before_the_norm, 0, False),
    "edited before the norm": (edited_before_the_norm, 0, False),
    "weight borrowed": (lambda m, x: m.bn1(m.conv1(x)) * functional.conv2d(x, m.conv1.weight, padding=1), 0, False),
    "statistics borrowed": (lambda m, x: m.bn1(m.conv1(x)) * m.bn1.running_var.sum(), 0, False),
    "norm asked for its dtype": (lambda m, x: m.bn1(m.conv1(x.to(m.bn1.weight.dtype))), 0, False),
    "ReLU's forward called": (lambda m, x: m.relu.forward(m.relu(m.bn1(m.conv1(x))) - 0.5), 1, False),
    "under its own autocast": (under_its_own_autocast, 1, False),
    "copied before the norm": (copied_before_the_norm, 0, False),
    "viewed after contiguous": (viewed_after_contiguous, 0, False),
    "edited through a view": (edited_through_a_view, 0, False),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@both_ways
@pytest.mark.parametrize("name", WIRINGS)
def test_wiring(name, examples):
    wiring, folded, absorbs_sum = WIRINGS[name]
    optimized = checked(Wired(wiring), torch.randn(2, 4, 5, 6), examples=examples)
    assert count_norms(optimized) == 2 - folded
    assert ("residual sum" in optimized.optimizations.get("", "")) == absorbs_sum


@both_ways
def test_resnet(examples):
    model = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [2, 1, 1, 1], width_per_group=8)
    optimized = checked(model, torch.randn(1, 3, 40, 36), examples=examples)
    assert count_norms(optimized) == 0
    report = optimized.optimizations
    assert report["conv1"] == "batch norm bn1 folded in, ReLU relu absorbed, weight packed, channels-last"
    assert report["layer1.0"] == report["layer1.1"] == "residual sum and ReLUs absorbed"
    assert report["maxpool"] == "uses max_pool2d"
    assert not any("contiguous" in each for each in report.values())
    other_size = torch.randn(2, 3, 33, 47)
    assert_close(optimized(other_size), model(other_size))


def keeps_a_layers_result(m, x):
    m.kept = [m.conv1(x)]
    return m.bn1(m.kept[0])


def keeps_its_result(m, x):
    m.kept.append(residual(m, x))
    return m.kept[-1]


@both_ways
@pytest.mark.parametrize("wiring", [keeps_a_layers_result, keeps_its_result])
def test_a_model_keeps_what_it_kept(wiring, examples):
    model = Wired(wiring)
    model.kept = []
    assert_close(checked(model, torch.randn(1, 4, 5, 5), examples=examples).kept, model.kept)


@both_ways
def test_a_shortcut_may_broadcast(examples):
    model = Wired(lambda m, x: m.relu(m.bn1(m.conv1(x)) + x))
    model.conv1 = nn.Conv2d(4, 4, 5)
    checked(model, torch.randn(2, 4, 5, 5), examples=examples)


@both_ways
@pytest.mark.parametrize("rest", [lambda y: y, lambda y: (2 * y).view(2, -1)], ids=["returned", "viewed"])
def test_what_is_viewed_or_returned_stays_contiguous(rest, examples):
    optimized = checked(Wired(lambda m, x: rest(m.conv2(m.conv1(x)))), torch.randn(2, 4, 5, 6), examples=examples)
    assert optimized(torch.randn(2, 4, 3, 3)).is_contiguous()
    assert optimized.optimizations["conv1"].endswith("channels-last")


@both_ways
def test_a_channels_last_model_stays_so(examples):
    model = Wired(lambda m, x: m.conv1(x).permute(0, 2, 3, 1).view(-1, 4)).to(memory_format=torch.channels_last)
    checked(model, torch.randn(2, 4, 5, 6), examples=examples)


@both_ways
def test_hooks_still_see_what_they_saw(examples):
    model = Wired(residual)
    seen = []
    model.conv2.register_forward_hook(lambda layer, inputs, output: seen.append(output.clone()))
    optimized = checked(model, torch.randn(1, 4, 5, 5), examples=examples)
    assert_close(seen[-2], seen[-1])
    assert count_norms(optimized) == 1


def test_layers_that_are_not_known_are_left_alone():
    class Doubled(nn.Conv2d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, weight.tanh(), bias)

    tied = Wired(residual)
    tied.conv2.weight = tied.conv1.weight
    unknown = Wired(residual)
    unknown.conv1 = Doubled(4, 4, 1)
    nn.utils.parametrizations.weight_norm(unknown.conv2)
    without_statistics = Wired(residual)
    without_statistics.bn1 = nn.BatchNorm2d(4, track_running_stats=False)
    without_statistics.bn2 = nn.InstanceNorm2d(4)
    for model in (tied, unknown, without_statistics):
        report = checked(model, torch.randn(2, 4, 5, 5)).optimizations
        assert not any("folded" in each for each in report.values())


def test_a_norm_along_another_axis_is_not_folded():
    assert count_norms(checked(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(2, 3, 3))) == 1
    assert count_norms(checked(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(2, 3))) == 0


def test_examples_come_in_several_forms_and_are_not_changed():
    x = torch.randn(1, 4, 5, 5)
    before = x.clone()
    for examples in (x, (x,), {"x": x}, lambda model: model(x.clone())):
        assert count_norms(optimize_for_inference(Wired(adds_into_its_input), examples)) == 1
    assert_equal(x, before)


def test_every_run_of_a_function_counts():
    def by_size(m, x):
        return m.bn1(m.conv1(x)) if x.shape[0] == 1 else m.conv1(x)

    small, large = torch.randn(1, 4, 3, 3), torch.randn(2, 4, 3, 3)
    model = with_statistics(Wired(by_size))
    optimized = optimize_for_inference(model, lambda each: [each(small), each(large)])
    assert_close([optimized(small), optimized(large)], [model(small), model(large)])
    with pytest.warns(UserWarning, match="merged no layers.*example_inputs"):
        assert optimize_for_inference(model).optimizations == {}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_is_no_plain_module_is_refused():
    with pytest.raises(TypeError, match=r"model must be a torch.nn.Module, got function"):
        optimize_for_inference(residual)
    with pytest.raises(TypeError, match=r"no TorchScript.*'0'"):
        optimize_for_inference(nn.Sequential(torch.jit.trace(nn.ReLU(), torch.ones(1))))
