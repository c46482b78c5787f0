"""adapters_1.pt was written by commit 9f1a23d, with that commit's results. It must never be written again."""

import importlib
from pathlib import Path

import pytest
import torch

import driveops
from tests.support import assert_close, assert_equal


@pytest.fixture
def stored():
    return torch.load(Path(__file__).with_name("adapters_1.pt"), weights_only=False)


def test_sparse_layers(stored):
    assert_close(stored["up"](stored["down"](stored["input"])), stored["restored"])


def test_a_sparse_tensor_with_its_maps(stored):
    """The inverse layer has nothing to go by but the stored map."""
    assert_close(stored["up"](stored["downsampled"]), stored["restored"])


def test_voxelization(stored):
    _, *voxels = stored["voxelization"](stored["points"])
    assert_equal(voxels, stored["voxels"])


def test_functions_and_classes(stored):
    """A model may hold any of them as an attribute, which a pickle stores as a module and a name."""
    driveops.compat.install("mx_driving")
    mx_driving = importlib.import_module("mx_driving")
    assert "sigmoid_focal_loss" in stored["names"]
    assert stored["names"] == {name: getattr(mx_driving, name) for name in stored["names"]}
