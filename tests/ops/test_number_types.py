"""Configs and data sets hand over sizes as NumPy's numbers, as arrays and as tensors."""

import numpy as np
import pytest
import torch

import driveops
from tests.ops.record import each_record, each_record_with
from tests.support import assert_close, assert_equal, slow


def numpy_number(number):
    return np.int16(number) if type(number) is int else np.float64(number)


def tensor(numbers):
    return torch.from_numpy(np.array(numbers))


def each_number(convert):
    return lambda value: [convert(each) for each in value] if isinstance(value, tuple) else convert(value)


SPELLINGS = {
    "numpy numbers": each_number(numpy_number),
    "arrays": np.array,
    "tensors": tensor,
    "lists of tensors": each_number(tensor),
}
each_spelling = pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)


def respelt(arguments, spell):
    return {name: spell(value) if type(value) in (int, float, tuple) else value for name, value in arguments.items()}


@each_spelling
@each_record
def test_operators(record, spell):
    for arguments in (record.small(2), next(iter(record.cases.values()))()):
        assert_equal(record.run(respelt(arguments, spell)), record.run(arguments))


def has_numbers(record):
    return any(type(value) in (int, float, tuple) for value in record.small(1).values())


@pytest.mark.parametrize("spell", [slow(SPELLINGS["numpy numbers"]), np.array, slow(tensor)], ids=list(SPELLINGS)[:3])
@each_record_with(lambda record: record.is_public and has_numbers(record))
@pytest.mark.sampled
def test_operators_under_compile(record, spell):
    torch.compiler.reset()
    arguments, function = record.small(2), torch.compile(lambda **named: record.function(**named), backend="eager")
    assert_close(record.run(respelt(arguments, spell), function=function), record.run(arguments))


CHANNELS = {"in_channels": 4, "out_channels": 200, "kernel_size": 3}
MODULES = {
    "DeformConv2d": CHANNELS | {"stride": (1, 2), "padding": (1, 2), "groups": 2},
    "DeformConv2dPack": CHANNELS | {"padding": (0, 1, 2, 3), "dilation": 2, "offset_groups": 2},
    "DynamicVoxelization": {"voxel_size": (0.1, 0.1, 2), "point_range": (0, 0, 0, 4.5, 4, 4)},
    "GroupedSampling": {
        "channels": 200,
        "groups": 100,
        "kernel_size": (3, 5),
        "offset_scale": 0.5,
        "depthwise_size": 3,
    },
    "MultiScaleDeformableAttention": {"channels": 8, "heads": 2, "levels": 200, "points": 200, "value_channels": 4},
    "SparseAvgPool3d": {"kernel_size": (2, 3, 2)},
    "SparseConv3d": CHANNELS | {"stride": (2, 2, 1), "padding": 1},
    "SparseConvTranspose3d": CHANNELS | {"stride": (2, 2, 1), "output_padding": 1},
    "SparseInverseConv3d": CHANNELS,
    "SparseMaxPool3d": {"kernel_size": (2, 3, 2)},
    "SparseResidualBlock": {"channels": 200, "kernel_size": (3, 1)},
    "SubMConv3d": CHANNELS | {"dilation": (1, 2, 1)},
}
for axes in (1, 2):
    for kind in ("SparseConv", "SparseConvTranspose", "SparseInverseConv", "SubMConv"):
        MODULES[f"{kind}{axes}d"] = CHANNELS
    for kind in ("SparseAvgPool", "SparseMaxPool"):
        MODULES[f"{kind}{axes}d"] = {"kernel_size": (2, 3)[:axes]}
WITHOUT_NUMBERS = {"SparseGlobalAvgPool", "SparseGlobalMaxPool", "SparseModule", "SparseSequential", "SparseToBev"}


@each_spelling
@pytest.mark.parametrize("name", sorted(set(driveops.nn.__all__) - WITHOUT_NUMBERS))
def test_modules(name, spell):
    kind = getattr(driveops.nn, name)
    assert repr(kind(**respelt(MODULES[name], spell))) == repr(kind(**MODULES[name]))


@each_spelling
def test_the_others(spell):
    grid = {"voxel_size": (0.5, 1, 2), "point_range": (0, 0, 0, 4, 4, 4)}
    assert driveops.voxel_grid_size(**respelt(grid, spell)) == (8, 4, 2)
    assert repr(driveops.Platform("mine", *map(spell, (2, 2, 9000)))) == repr(driveops.Platform("mine", 2, 2, 9000))
    assert driveops.pillars_to_bev(torch.ones(1, 1), torch.zeros(1, 3).int(), spell((3, 2))).shape == (1, 1, 2, 3)
    camera, sizes = (torch.eye(3)[None, None], torch.eye(4)[None, None], torch.ones(2)), {"image_size": (4, 6)}
    sizes |= grid | {"feature_size": (2, 3)}
    assert_equal(driveops.frustum_cells(*camera, **respelt(sizes, spell)), driveops.frustum_cells(*camera, **sizes))


@pytest.mark.parametrize("size", [np.float32(2), torch.tensor(2.0), torch.tensor(True), np.array([2, 3])], ids=repr)
def test_what_is_no_integer_is_still_refused(size):
    with pytest.raises(TypeError, match="size must be an integer"):
        driveops.scatter_add(torch.ones(2), torch.zeros(2).long(), size)
