import pytest
import torch

import driveops
from driveops.cpu import kernel, pool
from tests.support import assert_equal, threads


@pytest.mark.parametrize("name", ["libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"])
def test_each_systems_library_is_found(name, tmp_path):
    (tmp_path / "lib").mkdir()
    assert pool.find_library(tmp_path) == torch._C.__file__
    (tmp_path / "lib" / name).touch()
    assert pool.find_library(tmp_path) == str(tmp_path / "lib" / name)


def pooled_through(library, monkeypatch):
    monkeypatch.setattr(pool, "find_library", lambda _: library)
    monkeypatch.setattr(kernel._pool, "_parallel_for", None)
    x = torch.randn(4, 16, 100, 100)
    with threads(2):
        assert_equal(driveops.max_pool2d(x), torch.max_pool2d(x, 3, 2, 1))


@pytest.mark.filterwarnings("error")
def test_the_extension_module_leads_to_the_threads(monkeypatch):
    pooled_through(torch._C.__file__, monkeypatch)


def test_without_the_threads_one_does_the_work(monkeypatch, tmp_path):
    with pytest.warns(UserWarning, match="kernels use one"):
        pooled_through(str(tmp_path / "missing.so"), monkeypatch)
