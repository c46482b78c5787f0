"""version_1.pt was written by commit 9f1a23d, with that commit's results. It must never be written again."""

from pathlib import Path

import pytest
import torch

import driveops
from tests.support import assert_close


@pytest.fixture
def stored():
    return torch.load(Path(__file__).with_name("version_1.pt"), weights_only=False)


def test_sparse_tensors_and_layers(stored):
    assert_close(stored["up"](stored["downsampled"]).dense(), stored["restored"])
    assert_close(stored["up"](stored["down"](stored["input"])).dense(), stored["restored"])


def test_attention(stored):
    assert_close(stored["attention"](*stored["attention inputs"]), stored["attended"])


def test_bev_groups(stored):
    assert_close(driveops.bev_pool(stored["input"].features, stored["groups"]), stored["pooled"])
