"""What the adapter does to imports, shown on a made-up package with the shape of OpenPCDet."""

import importlib
import multiprocessing.spawn
import pickle
import sys
import types

import numpy as np
import pytest
import torch

from driveops.compat import install, installation
from driveops.compat.pcdet.mending import PATCHES

PACKAGES = ("pcdet", "SharedArray", "av2", "kornia", "another_project", "pointnet2_ops")
ROTATIONS = """
import kornia.geometry.conversions as conversions
import torch

@torch.jit.script
def as_matrix(quaternion):
    return conversions.to_matrix(quaternion, order=conversions.Order.WXYZ)

@torch.jit.script
def doubled(angle):
    return 2 * angle
"""


@pytest.fixture
def write(monkeypatch, tmp_path):
    """Makes a module and its packages. No other module of these packages can be found, and the hook is the test's."""

    class OnlyMadeUp:
        def find_spec(self, name, path, target=None):
            if name in PACKAGES and not list(tmp_path.glob(f"{name}*")):
                raise ModuleNotFoundError(f"No module named {name!r}")

    def ours():
        return [name for name in sys.modules if name.partition(".")[0] in PACKAGES]

    def write_module(name, text=""):
        *packages, module = name.split(".")
        folder = tmp_path
        for package in packages:
            folder /= package
            folder.mkdir(exist_ok=True)
            (folder / "__init__.py").touch()
        (folder / f"{module}.py").write_text(text)
        importlib.invalidate_caches()

    monkeypatch.setattr(installation, "_FINDER", installation._Finder())
    monkeypatch.setattr(sys, "meta_path", [OnlyMadeUp(), *sys.meta_path])
    monkeypatch.setattr(multiprocessing.spawn, "get_preparation_data", multiprocessing.spawn.get_preparation_data)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ours():
        monkeypatch.delitem(sys.modules, name)
    write_module("pcdet.__init__", "from .version import __version__")
    install("pcdet", "pointnet2")
    yield write_module
    for name in ours():
        del sys.modules[name]


def test_the_built_modules(write):
    for package in ("pcdet.ops.iou3d_nms", "another_project.ops", "pointnet2_ops"):
        write(f"{package}.__init__")
    assert importlib.import_module("pcdet").__version__ == "0.6.0+0000000"
    assert callable(importlib.import_module("pcdet.ops.iou3d_nms.iou3d_nms_cuda").nms_gpu)
    assert callable(importlib.import_module("another_project.ops.ingroup_inds_cuda").forward)
    assert callable(importlib.import_module("pointnet2_ops._ext").three_nn)


def test_a_failed_build_leaves_its_version_and_still_gets_the_rest(write):
    write("pcdet.version", "__version__ = '0.6.0+1234567'")
    write("pcdet.ops.iou3d_nms.__init__", "from . import iou3d_nms_cuda\nimport SharedArray")
    assert importlib.import_module("pcdet").__version__ == "0.6.0+1234567"
    assert callable(importlib.import_module("pcdet.ops.iou3d_nms").iou3d_nms_cuda.nms_gpu)


@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("SharedArray", "import SharedArray; use = lambda: SharedArray.attach('shm://a')"),
        ("av2", "from av2.utils.io import read_feather as use"),
        ("av2", "from av2.evaluation.detection.constants import Categories; use = lambda: list(Categories)"),
        ("kornia", "import kornia; use = lambda: kornia.image_to_tensor(0)"),
        ("kornia", "from kornia.losses.focal import FocalLoss as use"),
    ],
)
def test_a_stand_in_can_be_imported_and_not_used(write, package, use):
    write("pcdet.user", use)
    user = importlib.import_module("pcdet.user")
    with pytest.raises(ModuleNotFoundError, match=f"pip install -U {package}"):
        user.use()
    assert not hasattr(sys.modules[package], "__version__")


def test_stand_ins_come_only_with_openpcdet(write):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("kornia")


def test_a_real_package_stays_in_use_unless_it_is_broken(write):
    write("av2.utils.io", "read_feather = lambda: 'real'")
    write("SharedArray", "raise ValueError('built for another NumPy')")
    install("pcdet", replace=True)
    importlib.import_module("pcdet")
    assert importlib.import_module("av2.utils.io").read_feather() == "real"
    with pytest.raises(ModuleNotFoundError, match=r"pip install -U SharedArray.*built for another NumPy"):
        importlib.import_module("SharedArray").attach("shm://a")


@pytest.mark.parametrize("has_kornia", [False, True])
def test_argoverses_rotations_need_no_old_kornia(write, has_kornia):
    write("pcdet.datasets.argo2.argo2_utils.so3", ROTATIONS)
    if has_kornia:
        write("kornia.geometry.conversions", "def to_matrix(quaternion): return quaternion")
    script = torch.jit.script
    assert importlib.import_module("pcdet.datasets.argo2.argo2_utils.so3").doubled(torch.ones(())) == 2
    assert torch.jit.script is script
    assert bool(sys.modules["kornia"].__file__) == has_kornia


def test_numpys_old_aliases_come_back_in_that_module_alone(write):
    text = "import numpy as np\nmake = lambda: np.random.rand(1).astype(np.int).astype(np.float).astype(np.bool)"
    write("pcdet.models.backbones_2d.base_bev_backbone", text)
    assert importlib.import_module("pcdet.models.backbones_2d.base_bev_backbone").make().tolist() == [False]
    assert not hasattr(np, "int")


def test_its_checkpoints_may_hold_numpy_numbers_and_nothing_more(tmp_path):
    load = staticmethod(torch.load)
    detector = type("Detector", (), {"load_params_from_file": load, "load_params_with_optimizer": load})
    PATCHES["pcdet.models.detectors.detector3d_template"](types.SimpleNamespace(Detector3DTemplate=detector))
    torch.save({"lr": np.float64(0.25)}, tmp_path / "own.pth")
    torch.save({"lr": tmp_path}, tmp_path / "other.pth")
    assert detector.load_params_from_file(tmp_path / "own.pth") == {"lr": 0.25}
    with torch.serialization.safe_globals([np.dtype]):  # What the user has allowed stays so.
        assert detector.load_params_with_optimizer(tmp_path / "own.pth") == {"lr": 0.25}
        assert np.dtype in torch.serialization.get_safe_globals()
    with pytest.raises(pickle.UnpicklingError):
        detector.load_params_from_file(tmp_path / "other.pth")
    with pytest.raises(pickle.UnpicklingError):
        torch.load(tmp_path / "own.pth")
