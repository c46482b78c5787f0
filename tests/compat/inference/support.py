import torch
from torch import nn

from driveops import optimize_for_inference
from tests.support import assert_close


def with_statistics(model, seed=0):
    """In eval, and with norms that do something, as a trained model's do."""
    generator = torch.Generator().manual_seed(seed)
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            for name, low in (("weight", 0.5), ("bias", -0.5), ("running_mean", -0.5), ("running_var", 0.5)):
                if getattr(module, name) is not None:
                    getattr(module, name).data.uniform_(low, low + 1, generator=generator)
    return model.eval()


def count_norms(model):
    return sum(getattr(module, "running_var", None) is not None for module in model.modules())


class Wired(nn.Module):
    """Two convolutions with their norms and one ReLU, joined as `wiring(self, x)` has them."""

    def __init__(self, wiring, channels=4):
        super().__init__()
        self.wiring = wiring
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.wiring(self, x)


def residual(m, x):
    return m.relu(m.bn2(m.conv2(m.relu(m.bn1(m.conv1(x))))) + x)


def checked(model, *inputs, examples=True):
    """The optimized model, which has given the original's outputs."""
    optimized = optimize_for_inference(with_statistics(model), inputs if examples else None)
    with torch.no_grad():
        actual, expected = (
            each(*[x.clone() if torch.is_tensor(x) else x for x in inputs]) for each in (optimized, model)
        )
    assert_close(getattr(actual, "features", actual), getattr(expected, "features", expected))
    return optimized
