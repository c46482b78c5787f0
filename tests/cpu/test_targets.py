"""The kernels as other processors get them, with every access checked."""

import pytest
import torch

from driveops.cpu import target
from tests.support import IS_X86, ROOT, run_python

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

# pytest, after a line with the vector shape that the process compiles for.
SHAPE_AND_TESTS = """
import sys, pytest, torch
from driveops.cpu import target

print(target.current().lanes(torch.float32), target.current().panel_width(torch.float32))
sys.exit(pytest.main())
"""

# Floats in a vector, and in a row of the matrix micro-kernel's panel.
SHAPES = {"avx512": (16, 64), "avx2": (8, 16), "sse": (4, 8), "neon": (4, 16)}
# Any instructions can make any shape. An x86 host also holds back those that such a processor would lack.
X86_PROCESSORS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"},
    "sse": {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": "+sse4.2"},
}
# Between them they shuffle lanes, transpose blocks, and pack and multiply panels, where the shape decides the indices.
IN_EVERY_SHAPE = ("max_pool2d", "submanifold_conv3d", "deform_unfold")


def run_tests(path, selection, **environment):
    """The vector shape in which they passed."""
    arguments = ("-c", SHAPE_AND_TESTS, "-q", path, "-k", selection)
    printed = run_python(*arguments, cwd=ROOT, DRIVEOPS_CHECK_BOUNDS=1, **environment)
    assert " passed" in printed
    return tuple(map(int, printed.splitlines()[0].split()))


def host_shape():
    return target.current().lanes(torch.float32), target.current().panel_width(torch.float32)


def test_the_bounds_check_sees_vectors(tmp_path):
    (script := tmp_path / "stray.py").write_text(BOUNDS)
    printed = run_python(script, DRIVEOPS_CHECK_BOUNDS=1, DRIVEOPS_CACHE_DIR=tmp_path)
    assert printed.split() == ["outside", "inside", "inside", "outside"]


@pytest.mark.parametrize("shape", SHAPES)
def test_vector_shape(shape, request):
    selection = "test_matches_reference and float32"
    if not request.config.getoption("--all-shapes"):
        if SHAPES[shape] == host_shape():
            pytest.skip("the rest of the suite runs in this shape")
        selection += f" and ({' or '.join(f'-{name}-' for name in IN_EVERY_SHAPE)})"
    processor = X86_PROCESSORS.get(shape, {}) if IS_X86 else {}
    assert run_tests("tests/ops/test_kernels.py", selection, DRIVEOPS_VECTOR_SHAPE=shape, **processor) == SHAPES[shape]


@pytest.mark.skipif(not IS_X86, reason="needs an x86 processor")
def test_half_types_without_their_instructions():
    run_tests("tests/ops/add_relu", "every_half_value", **X86_PROCESSORS["sse"])
