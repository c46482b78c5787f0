"""The kernels as other processors get them, with every access checked."""

import platform

import pytest

from tests.support import ROOT, run_python

BOUNDS = """
import torch
from driveops.core.plan import Plan
from driveops.cpu.kernel import kernel
from driveops.cpu.vector import load, store

@kernel
def copy(share, source, target, index):
    store(target, 0, load(source, index, 3), 3)

for index in (-1, 0, 1, 2):
    try:
        copy(Plan("row", (1,), 1), torch.ones(4), torch.ones(4), index)
        print("inside")
    except IndexError:
        print("outside")
"""

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")


def run_tests(path, selection, **environment):
    printed = run_python("-m", "pytest", "-q", path, "-k", selection, cwd=ROOT, DRIVEOPS_CHECK_BOUNDS=1, **environment)
    assert " passed" in printed


def test_the_bounds_check_sees_vectors(tmp_path):
    (script := tmp_path / "stray.py").write_text(BOUNDS)
    printed = run_python(script, DRIVEOPS_CHECK_BOUNDS=1, DRIVEOPS_CACHE_DIR=tmp_path)
    assert printed.split() == ["outside", "inside", "inside", "outside"]


@on_x86
def test_avx2():
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    run_tests("tests/ops/test_kernels.py", "test_matches_reference and float32", **features)


@on_x86
def test_half_types_without_their_instructions():
    run_tests("tests/ops/add_relu", "every_half_value", NUMBA_CPU_NAME="x86-64-v2", NUMBA_CPU_FEATURES="+sse4.2")
