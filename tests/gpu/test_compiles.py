import importlib
import json
import pkgutil

import pytest

import driveops
from tests.support import ROOT, run_python

pytestmark = pytest.mark.gpu_only


def compile_ahead(*arguments):
    printed = run_python("-m", "tests.gpu.compile_ahead", *arguments, cwd=ROOT, TRITON_INTERPRET=0)
    return [json.loads(line) for line in printed.splitlines()]


def convolutions(kernels):
    """Not the layout changes that go with them."""
    return [each for each in kernels if each["operator"] == "deform_conv2d" and ".deform_conv." in each["kernel"]]


def every_kernel():
    from driveops.gpu.kernel import kernel

    names = [module.name for module in pkgutil.walk_packages(driveops.__path__, "driveops.") if ".gpu" in module.name]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return {f"{value.__module__}.{value.__name__}" for value in values if isinstance(value, kernel)}


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120", "gfx942"])
def test_typical_shapes(target):
    from tests.gpu.compile_ahead import TARGETS

    kernels = compile_ahead(target)
    assert {each["kernel"] for each in kernels} == every_kernel()
    assert [each for each in kernels if each["spilled"] or each["shared"] > TARGETS[target][1]] == []
    assert [each for each in kernels if each["atomics"] and each["in_order"]] == []
    products = [each for each in convolutions(kernels) if each["dtype"] != "torch.float32"]
    assert len(products) >= 8
    assert all(each["matrix"] for each in products)
    forward = [each for each in kernels if each["kernel"].endswith((".convolve", "._aggregate"))]
    assert all(each["wide_loads"] and not each["atomics"] for each in forward)


def test_sizes_of_one_tf32_and_wide_offsets():
    kernels = compile_ahead("sm_90", "odd")
    assert all(each["matrix"] for each in convolutions(kernels))
    assert {each["kernel"] for each in kernels} == every_kernel()


def test_a_remembered_launch_is_the_one_that_triton_would_make():
    assert run_python("-m", "tests.gpu.repeat_launches", cwd=ROOT, TRITON_INTERPRET=0) == "same\n"
