import importlib
import warnings

import pytest

import driveops
from driveops.compat.mx_driving import layout
from tests.support import run_python, start_python

WORKER_SCRIPT = """
import multiprocessing, os, sys
import torch, mx_driving
from beside import NAME

def work(queue):
    queue.put(mx_driving.npu_add_relu(torch.ones(1), torch.ones(1)).item())

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    worker = context.Process(target=work, args=(queue := context.SimpleQueue(),))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    print(NAME, queue.get(), *sys.argv[1:], os.environ.get("RANK"))
"""


def test_an_unmodified_script_under_torchrun_with_a_spawned_worker(tmp_path):
    (tmp_path / "train.py").write_text(WORKER_SCRIPT)
    (tmp_path / "beside.py").write_text("NAME = 'found'")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1")
    printed = run_python(*launcher, "-m", "driveops.compat", tmp_path / "train.py", "--replace", "-h")
    assert printed.split() == ["found", "2.0", "--replace", "-h", "0"]


def test_a_module_with_relative_imports(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/prepare.py").write_text("import sys\nfrom . import bev_pool_ext\nprint(__name__, *sys.argv[1:])")
    printed = run_python("-m", "driveops.compat", "--with", "bevfusion", "-m", "tools.prepare", "-m", cwd=tmp_path)
    assert printed == "__main__ -m\n"


def test_a_script_that_is_not_there():
    process = start_python("-m", "driveops.compat", "nowhere.py")
    assert "SCRIPT must be a file, got nowhere.py" in process.communicate()[1]
    assert process.returncode == 2


def test_a_real_package_is_replaced_only_on_request(tmp_path):
    (tmp_path / "mx_driving").mkdir()
    (tmp_path / "mx_driving/__init__.py").write_text("REAL = True")
    script = """if True:
        import sys, pytest, torch
        before = list(sys.meta_path)
        import driveops
        assert sys.meta_path == before
        driveops.compat.install("mx_driving")
        driveops.compat.install("mx_driving")
        assert len(sys.meta_path) == len(before) + 1
        import mx_driving
        assert mx_driving.REAL
        with pytest.raises(ImportError):
            import mx_driving.ops
        with pytest.raises(RuntimeError, match="already imported"):
            driveops.compat.install("mx_driving", replace=True)
        del sys.modules["mx_driving"]
        driveops.compat.install("mx_driving", replace=True)
        from mx_driving.ops.hypot import hypot
        print(hypot(torch.tensor(3.0), torch.tensor(4.0)).item())
    """
    assert run_python("-c", script, cwd=tmp_path) == "5.0\n"


def test_an_unknown_library():
    with pytest.raises(ValueError, match=r"mx_driving, mmcv, sparse4d, .*got 'torchsparse'"):
        driveops.compat.install("torchsparse")


def test_every_module_of_mx_driving_has_its_names(mx):
    for name, members in layout.modules().items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            module = importlib.import_module(name)
        assert all(hasattr(module, member) for member in members)
        assert [each.category for each in caught] == [DeprecationWarning] * (name.partition(".")[2] in layout.LEGACY)
