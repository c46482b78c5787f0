"""Each test runs fresh processes over a cache of its own."""

import importlib.metadata
import shutil

import pytest

from driveops.cpu import fingerprint, layout
from tests.support import IS_X86, ROOT, finish, run_python, start_python

PROGRAM = """
import sys, torch, driveops
assert "numba" not in sys.modules and "triton" not in sys.modules
print(driveops.add_relu(torch.tensor([1.0, -5.0]), torch.tensor([2.0, 1.0])).tolist(), "numba" in sys.modules)
"""
COMPILED, LOADED = "[3.0, 0.0] True\n", "[3.0, 0.0] False\n"


def run(folder, **environment):
    return run_python("-c", PROGRAM, DRIVEOPS_CACHE_DIR=folder, **environment)


def test_two_processes_compile_at_once_and_a_third_loads(tmp_path):
    processes = [start_python("-c", PROGRAM, DRIVEOPS_CACHE_DIR=tmp_path) for _ in range(2)]
    assert {finish(process) for process in processes} <= {COMPILED, LOADED}
    assert run(tmp_path) == LOADED

    (file,) = tmp_path.iterdir()  # Only the kernel that was needed.
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert run(tmp_path) == COMPILED
    assert len(file.read_bytes()) == len(whole)

    # An emulated processor may itself be generic, with no features.
    least_feature = "+sse2" if IS_X86 else "+neon"
    assert run(tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=least_feature) == COMPILED


def test_no_folder_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == COMPILED


def test_an_upgrade_of_a_helper_is_noticed(tmp_path):
    source, cache = tmp_path / "src", tmp_path / "cache"
    shutil.copytree(ROOT / "src", source, ignore=shutil.ignore_patterns("__pycache__"))
    assert run(cache, PYTHONPATH=source) == COMPILED
    helper = source / "driveops/ops/add_relu/cpu.py"
    helper.write_text(helper.read_text().replace("total = x + y", "total = x * y"))
    assert run(cache, PYTHONPATH=source) == "[2.0, 0.0] True\n"


@pytest.mark.slow
def test_an_upgrade_of_another_familys_helper_is_noticed(tmp_path):
    program = "import torch, driveops; x = torch.ones(1, 7); print(driveops.roi_point_pool3d(x, x, x, 1)[1].item())"
    source, places = tmp_path / "src", {"DRIVEOPS_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": tmp_path / "src"}
    shutil.copytree(ROOT / "src", source, ignore=shutil.ignore_patterns("__pycache__"))
    assert run_python("-c", program, **places) == "1\n"
    helper = source / "driveops/ops/_shared/boxes/cpu_geometry.py"
    helper.write_text(helper.read_text().replace("return x * box.cos +", "return (x + 9) * box.cos +"))
    assert run_python("-c", program, **places) == "0\n"


@pytest.mark.slow
def test_only_what_a_kernel_reaches_is_in_its_key(tmp_path):
    program = """
import sys, torch, driveops
driveops.add_relu(torch.ones(2), torch.ones(2))
torch.ops.driveops.scatter_reduce(torch.ones(2), torch.zeros(2).long(), 1, 'sum')
"""
    source, cache = tmp_path / "src", tmp_path / "cache"
    shutil.copytree(ROOT / "src", source, ignore=shutil.ignore_patterns("__pycache__"))

    def compiled_after_editing(file, old, new):
        before = set(cache.glob("*"))
        (edited := source / "driveops" / file).write_text(edited.read_text().replace(old, new))
        run_python("-c", program, DRIVEOPS_CACHE_DIR=cache, PYTHONPATH=source)
        return {each.name.partition("-")[0] for each in set(cache.glob("*")) - before}

    assert len(compiled_after_editing("cpu/matmul.py", "", "")) > 2
    assert compiled_after_editing("cpu/matmul.py", "Matrix", "Grid") == set()
    constants = ("ops/_shared/reduction/plan.py", '("sum", "mean", "max")', '("sum", "max", "mean")')
    assert compiled_after_editing(*constants) == {"reduction.cpu.reduce"}


def test_numbas_version_is_in_the_key(monkeypatch):
    keys = set()
    for version in ("0.1", "0.2"):
        monkeypatch.setattr(importlib.metadata, "version", {"numba": version}.get)
        fingerprint._toolchain.cache_clear()
        keys.add(fingerprint.of_kernel(layout._clear.body, ()))
    fingerprint._toolchain.cache_clear()
    assert len(keys) == 2
