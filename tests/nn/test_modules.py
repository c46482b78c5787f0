import pytest
import torch
from torch.nn import functional

import driveops
from tests.support import assert_close


def test_loads_torchvision():
    theirs = pytest.importorskip("torchvision").ops.DeformConv2d(6, 4, (3, 2), 2, 1, groups=2)
    ours = driveops.nn.DeformConv2d(6, 4, (3, 2), 2, 1, groups=2)
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.randn(2, 6, 7, 7), torch.randn(2, 12, 4, 4), torch.rand(2, 6, 4, 4)
    assert_close(ours(*inputs), theirs(*inputs))


@pytest.mark.parametrize("modulated", [True, False])
def test_a_new_pack_is_a_plain_convolution(modulated):
    layer, x = driveops.nn.DeformConv2dPack(4, 6, 3, padding=(2, 0, 1, 3), modulated=modulated), torch.randn(2, 4, 5, 5)
    weight = layer.weight / 2 if modulated else layer.weight
    assert_close(layer(x), functional.conv2d(functional.pad(x, (1, 3, 2, 0)), weight, layer.bias))


@pytest.mark.parametrize("modulated", [True, False])
def test_loads_mmcv(modulated):
    torchvision, predicted = pytest.importorskip("torchvision"), 54 if modulated else 36
    weight, offset_weight, offset_bias = (
        torch.randn(6, 4, 3, 3),
        torch.randn(predicted, 4, 3, 3),
        torch.randn(predicted),
    )
    layer = driveops.nn.DeformConv2dPack(4, 6, 3, padding=1, bias=False, offset_groups=2, modulated=modulated)
    state = {"weight": weight, "conv_offset.weight": offset_weight, "conv_offset.bias": offset_bias}
    layer.load_state_dict(state)
    x = torch.randn(1, 4, 6, 6) / 5
    both = functional.conv2d(x, offset_weight, offset_bias, padding=1)
    mask = both[:, 36:].sigmoid() if modulated else None
    assert_close(layer(x), torchvision.ops.deform_conv2d(x, both[:, :36], weight, padding=1, mask=mask))


def test_bad_groups():
    with pytest.raises(ValueError, match="groups must divide"):
        driveops.nn.DeformConv2d(4, 6, 3, groups=4)
    with pytest.raises(ValueError, match="offset_groups must divide"):
        driveops.nn.DeformConv2dPack(4, 6, 3, offset_groups=3)


def test_dynamic_voxelization():
    layer = driveops.nn.DynamicVoxelization((0.5, 1, 2), (0, 0, 0, 4, 4, 4))
    assert layer.grid_size == (8, 4, 2)
    assert layer(torch.tensor([[3.0, 3, 3]])).tolist() == [[6, 3, 1]]
