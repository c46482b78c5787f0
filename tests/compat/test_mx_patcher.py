"""The patcher on a made-up library. `mmdet3d/test_mx_patches.py` tries the named patches on the real ones."""

import importlib
import logging
import sys

import numpy as np
import pytest
import torch

from driveops.compat.mx_driving.patcher.log import patcher_logger
from tests.compat.compiling import assert_compiles
from tests.support import assert_close


@pytest.fixture
def patching(mx, monkeypatch, tmp_path):
    """`mx_driving.patcher`, with a package `toy` to import. What a test does to modules is undone."""
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/__init__.py").write_text("__all__ = ()")
    (tmp_path / "toy/maths.py").write_text("TABLE = {'step': 1}\ndef double(x): return 2 * x\ntwice = double")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(patcher_logger, "_told", set())
    monkeypatch.setattr(patcher_logger, "_actions", dict(patcher_logger._actions))
    yield mx.patcher
    for name in [name for name in sys.modules if name.startswith(("toy", "absent"))]:
        del sys.modules[name]


@pytest.fixture
def said(monkeypatch):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("mx_driving.patcher"), "handlers", [handler])
    return lines


def test_atomic_patches(patching, said):
    atomic = patching.AtomicPatch

    class Mine(patching.Patch):
        @classmethod
        def patches(cls, options=None):
            return [
                atomic("toy.maths.TABLE.step", options["step"], precheck=lambda target: target.endswith("step")),
                atomic("toy.maths.double", "operator.neg", aliases=["toy.maths.twice"], runtime_check=lambda x: x > 5),
                atomic("toy.maths.twice", target_wrapper=lambda old: lambda x: (old(x),)),
                atomic("toy.maths.TABLE", "toy.absent"),
                atomic("toy.maths.TABLE", 0, precheck=lambda: False),
                atomic("toy.maths.__doc__", 0),
            ]

    with patching.Patcher().add(Mine, options={"step": 7}).disable("toy.maths.__doc__") as patcher:
        maths = importlib.import_module("toy.maths")
    assert patcher.apply().is_applied
    assert [maths.double(3), maths.double(6), maths.double("a"), maths.twice(6)] == [6, -6, "aa", (-6,)]
    assert (maths.TABLE, maths.__doc__) == ({"step": 7}, None)
    assert said == [
        "Mine skipped: No module named 'toy.absent'",
        "Mine skipped: it is not meant for what is installed",
        "these patches have been applied already",
    ]


def test_the_builder_applies_functions_by_priority(patching):
    calls = []

    def note(module, options):
        calls.append((module.__name__, options))

    def unwanted(module, options):
        calls.append(None)

    builder = patching.PatcherBuilder().add_module_patch("absent", patching.Patch(note))
    builder.add_module_patch("toy.maths", patching.Patch(note, {"late": 1}, priority=1), patching.Patch(unwanted))
    builder.add_module_patch("toy.maths", patching.Patch(note))
    with builder.disable_patches("unwanted").build():
        assert calls == [("toy.maths", {}), ("toy.maths", {"late": 1})]


def test_a_failure_is_told_or_raised(patching, said):
    def broken():
        return patching.Patcher().add(patching.LegacyPatch(lambda *_: 1 / 0, target_module="toy"))

    broken().apply()
    assert said == ["<lambda> failed: ZeroDivisionError: division by zero"]
    patching.configure_patcher_logging(on_fail="exception")
    with pytest.raises(patching.PatchError, match="division by zero"):
        broken().apply()
    rival = type("Rival", (patching.Patch,), {"conflicts_with": ["tensor_index"]})
    with pytest.raises(ValueError, match="Rival conflicts with tensor_index"):
        patching.Patcher().add(rival, patching.TensorIndex).apply()


def test_a_patch_for_ascend_does_nothing_and_says_so_once(patching, said):
    before = torch.Tensor.__getitem__
    builder = patching.PatcherBuilder().add_module_patch("torch", patching.Patch(patching.index))
    builder.build().apply()
    patching.Patcher().add(patching.TensorIndex, patching.OptimizerHooks).disable("optimizer_hooks").apply()
    patching.index(torch, {})
    assert said == ["tensor_index skipped: it is only for Ascend hardware, and does nothing here"]
    assert torch.Tensor.__getitem__ is before


def test_imports_are_skipped_replaced_and_injected(patching):
    patcher = patching.Patcher().skip_import("absent.kernels", "toy.built.extension")
    patcher.replace_import("toy.faster", patching.replace_with.module("math", pi=3), e=2)
    assert "toy" not in sys.modules
    patcher.inject_import("toy.maths", "double", "toy")
    names = {}
    exec("from absent.kernels.deep import call; from toy.built import extension; from toy import *", names)
    exec("from toy.faster import pi, e, floor", names)
    assert eval("call(1), bool(extension), double(4), floor(pi + e + 0.5)", names) == (None, False, 8, 5)
    assert importlib.util.find_spec("absent") is not None


def test_a_function_imports_at_its_first_call(patching):
    class Holder:
        @patching.with_imports(("toy.maths", "double"), "functools", "@functools.cache")
        @staticmethod
        def listed(x, *, more=1):
            return [double(x) + more]  # noqa: F821

    assert "toy" not in sys.modules
    assert Holder().listed(2) == [5]
    assert Holder.listed(2) is Holder.listed(2)


def test_versions(patching, monkeypatch):
    monkeypatch.setattr(importlib.import_module("toy"), "__version__", "1.7.0rc2", raising=False)
    asked = [("toy", 1), ("toy", 1, 7), ("toy", None, 0), ("toy", 2), ("absent",)]
    assert [patching.check_version(*each) for each in asked] == [True, True, False, False, False]


def test_the_logger_is_not_displaced_by_its_module(patching):
    importlib.import_module("mx_driving.patcher.patcher_logger")
    assert patching.patcher_logger is patcher_logger


def test_numpy_gets_its_old_names_back(patching, monkeypatch):
    for name in ("int", "float"):
        monkeypatch.setitem(vars(np), name, None)
        monkeypatch.delitem(vars(np), name)
    patching.numpy_type(np, {})
    assert (np.int, np.float) == (int, float)


@pytest.fixture
def patched_matmul(patching):
    before = torch.matmul, dict(vars(torch.Tensor))
    patching.BatchMatmul.apply_all()
    yield
    torch.matmul = before[0]
    for name in ("matmul", "__matmul__"):
        if name in before[1]:
            setattr(torch.Tensor, name, before[1][name])
        else:
            delattr(torch.Tensor, name)


def products(matrices, columns):
    return matrices @ columns, torch.matmul(matrices, columns), matrices.matmul(columns), matrices @ matrices


def test_only_projections_leave_torch_s_product(patched_matmul):
    matrices, columns = torch.randn(2, 1, 3, 3), torch.randn(2, 5, 3, 1)
    with torch.autocast("cpu", torch.bfloat16):
        *projected, squared = products(matrices, columns)
    assert_close(projected, [torch.einsum("...ij,...jk", matrices, columns)] * 3)
    assert squared.dtype is torch.bfloat16
    assert_close(torch.matmul(matrices, other=columns), projected[0])
    with pytest.raises(TypeError, match="unsupported operand"):
        matrices @ "columns"


def test_the_patched_product_compiles(patched_matmul):
    calls = [(torch.randn(2, 1, 3, 3), torch.randn(2, size, 3, 1)) for size in (5, 6)]
    assert_compiles(products, calls, fullgraph=True)
    with pytest.warns(match="script"):
        assert_close(torch.jit.script(products)(*calls[0]), products(*calls[0]))
