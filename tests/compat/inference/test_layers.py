"""Each kind of layer, with a norm, a shortcut and a ReLU."""

import pytest
import torch
import torchvision
from torch import nn

import driveops
from driveops.compat.mx_driving import sparse as mx
from driveops.compat.spconv import conv_kinds, modules
from driveops.compat.spconv.tensor import SparseConvTensor
from tests.compat.inference.support import Wired, checked, count_norms, residual
from tests.support import assert_close

DENSE = {
    "grouped": lambda: nn.Conv2d(4, 6, 3, groups=2),
    "reflecting": lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    "same": lambda: nn.Conv2d(4, 32, 3, padding="same"),
    "strided": lambda: nn.Conv2d(4, 32, 3, 2),
    "upsampling": lambda: nn.ConvTranspose2d(4, 32, 2, 2),
    "overlapping": lambda: nn.ConvTranspose2d(4, 32, 3, 2, 1, output_padding=1),
    "transposed in groups": lambda: nn.ConvTranspose2d(4, 6, 3, groups=2),
    "1-D": lambda: nn.Conv1d(4, 6, 3),
    "3-D": lambda: nn.ConvTranspose3d(4, 6, 2),
    "DCNv2": lambda: driveops.nn.DeformConv2dPack(4, 6, 3, padding=(1, 0, 2, 1), offset_groups=2),
    "DCN": lambda: driveops.nn.DeformConv2dPack(4, 6, 3, 2, bias=False, modulated=False),
}


@pytest.mark.parametrize("examples", [True, False])
@pytest.mark.parametrize("name", DENSE)
def test_dense(name, examples):
    layer = DENSE[name]()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.2)
    axes = layer.weight.dim() - 2
    norm = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[axes - 1](layer.out_channels, affine=name != "same")
    optimized = checked(nn.Sequential(layer, norm, nn.ReLU()), torch.randn(2, 4, *[6] * axes), examples=examples)
    assert optimized.optimizations["0"].startswith("batch norm 1 folded in, ReLU 2 absorbed")


@pytest.mark.parametrize("norm", [nn.SyncBatchNorm, torchvision.ops.FrozenBatchNorm2d])
def test_other_norms(norm):
    assert count_norms(checked(nn.Sequential(nn.Conv2d(3, 4, 1), norm(4)), torch.randn(1, 3, 2, 2))) == 0


@pytest.mark.parametrize("kind", [driveops.nn.DeformConv2d, torchvision.ops.DeformConv2d])
def test_deformable_with_given_offsets(kind):
    model = Wired(lambda m, x: m.relu(m.bn1(m.conv1(x, x.repeat(1, 5, 1, 1)[:, :18], mask=x[:, [0] * 9]))))
    model.conv1 = kind(4, 4, 3, padding=1)
    driveops.accelerate(model)
    assert "ReLU relu absorbed" in checked(model, torch.randn(2, 4, 5, 5)).optimizations["conv1"]


def test_deformable_block(device):
    model = Wired(residual)
    model.conv2 = driveops.nn.DeformConv2dPack(4, 4, 3, padding=1)
    nn.init.normal_(model.conv2.conv_offset.weight, std=0.2)
    assert "residual sum" in checked(model.to(device), torch.randn(1, 4, 5, 5, device=device)).optimizations[""]


def scan(count=40, repeats=0):
    cells = torch.randperm(6**3)[:count]
    cells = torch.cat((cells, cells[:repeats]))
    return torch.randn(len(cells), 4), torch.stack((0 * cells, cells // 36, cells // 6 % 6, cells % 6), dim=1).int()


def normalised(*layers):
    return [each for layer in layers for each in (layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())]


@pytest.mark.parametrize("examples", [True, False])
def test_native_sparse(examples, device):
    ours = driveops.nn
    model = ours.SparseSequential(
        ours.SparseResidualBlock(4),
        *normalised(ours.SparseConv3d(4, 6, 3, 2), ours.SparseInverseConv3d(6, 5, 3, bias=False)),
        *normalised(ours.SparseConvTranspose3d(5, 3, 2, 2)),
    ).to(device)
    x = driveops.SparseTensor(*scan(), (6, 6, 6)).to(device)
    optimized = checked(model, x, examples=examples)
    assert count_norms(optimized) == 0
    assert "residual sum" in optimized.optimizations["0"]
    for count in (0, 1, 25):
        x = driveops.SparseTensor(*scan(count), (6, 6, 6)).to(device)
        assert_close(optimized(x).features, model(x).features)


class AdaptedBlock(modules.SparseModule, mx.SparseModule):
    """As detectors write it."""

    def __init__(self, convolution):
        super().__init__()
        self.conv = convolution(4, 4, 3, indice_key="first")
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        y = self.conv(x)
        y = y.replace_feature(self.norm(y.features))
        y = y.replace_feature(y.features + x.features)
        return y.replace_feature(y.features.relu())


@pytest.mark.parametrize(
    ("library", "sequential", "tensor", "repeats"),
    [
        (conv_kinds, modules.SparseSequential, SparseConvTensor, 0),
        (conv_kinds, modules.SparseSequential, SparseConvTensor, 5),
        (mx, mx.SparseSequential, mx.SparseConvTensor, 0),
    ],
    ids=["spconv", "spconv with repeated cells", "mx_driving"],
)
def test_adapters(library, sequential, tensor, repeats):
    layers = (
        library.SubMConv3d(4, 6, 1),
        library.SparseConv3d(6, 6, 3, 2, 1, bias=False, indice_key="down"),
        library.SparseInverseConv3d(6, 5, 3, indice_key="down"),
    )
    model = sequential(AdaptedBlock(library.SubMConv3d), *normalised(*layers))
    optimized = checked(model, tensor(*scan(repeats=repeats), [6, 6, 6], 1))
    assert count_norms(optimized) == 0
    assert "residual sum" in optimized.optimizations["0"]
