"""These tests need mmcv-lite and mmdetection3d, so only `make test-compat` collects them."""

import importlib.util

import pytest

import driveops

driveops.compat.install("mmcv")


@pytest.fixture
def unpatch(monkeypatch):
    """A function that gives the layers their own `forward` back, from a second copy of their module."""
    from mmcv import ops

    def restore():
        spec = importlib.util.spec_from_file_location("mmcv.ops.unpatched", ops.sparse_conv.__file__)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setattr(ops.sparse_conv.MODELS, "register_module", lambda: lambda kind: kind)
        spec.loader.exec_module(module)
        monkeypatch.setattr(ops.sparse_conv.SparseConvolution, "forward", module.SparseConvolution.forward)

    return restore
