"""Every kernel is built for sm_90, and a share of them for two other GPUs. With --slow, all are built for all."""

import importlib
import json
import pkgutil

import pytest

import driveops
from tests.gpu import register_races
from tests.gpu.builds import TARGETS
from tests.support import ROOT, run_python

pytestmark = pytest.mark.gpu_only

WITH_PRODUCTS = ("deform_conv", "sparse")  # Their code differs most from one GPU to the next.
# For an old GPU and for another maker's, a family that stands for the rest.
SHARES = {"sm_75": "aggregation", "gfx942": "attention"}


def build(target, variants, chosen=()):
    """Of those families, or all. No binary may be unsafe."""
    arguments = (target, variants, "--families", ",".join(chosen))
    printed = run_python("-m", "tests.gpu.compile_ahead", *arguments, cwd=ROOT, TRITON_INTERPRET=0)
    binaries = [json.loads(line) for line in printed.splitlines()]
    assert binaries
    assert [each for each in binaries if each["races"]] == []
    assert [each for each in binaries if each["shared"] > TARGETS[target].shared] == []
    assert [each for each in binaries if each["float_atomics"] and each["in_order"]] == []
    assert [each for each in binaries if each["spilled"] and each["variant"] not in ("ones", "wide")] == []
    return binaries


def every_kernel():
    from driveops.gpu.kernel import kernel

    names = [module.name for module in pkgutil.walk_packages(driveops.__path__, "driveops.") if ".gpu" in module.name]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return {f"{value.__module__}.{value.__name__}" for value in values if isinstance(value, kernel)}


def test_every_kernel_for_sm_90():
    binaries = build("sm_90", "f16")
    assert {each["kernel"] for each in binaries} == every_kernel()
    products = [each for each in binaries if each["kernel"].endswith("convolve")]
    assert len(products) >= 4
    assert all(each["matrix"] for each in products)
    forward = [each for each in binaries if each["kernel"].endswith((".convolve", "._aggregate"))]
    assert all(each["wide_loads"] and not each["float_atomics"] for each in forward)


@pytest.mark.slow
def test_tf32_products_for_sm_90():
    products = [each for each in build("sm_90", "tf32", WITH_PRODUCTS) if each["kernel"].endswith("convolve")]
    assert products
    assert all(each["matrix"] for each in products)


@pytest.mark.parametrize("variant", ["ones", "wide", "tf32"])
@pytest.mark.slow
def test_unusual_arguments_for_sm_90(variant):
    build("sm_90", variant)


@pytest.mark.parametrize("target", SHARES)
def test_a_share_for_another_gpu(target):
    build(target, "f16", [SHARES[target]])


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("variant", ["f32", "f16", "bf16"])
def test_the_whole_matrix(target, variant):
    build(target, variant)


def test_a_remembered_launch_is_the_one_that_triton_would_make():
    assert run_python("-m", "tests.gpu.repeat_launches", cwd=ROOT, TRITON_INTERPRET=0) == "same\n"


LOOP = """
.L_x_0:
    /*0010*/ LDSM.16.M88.4 R{loaded}, [R2] ;
    /*0020*/ HGMMA.64x256x16.F32 R24, R8, gdesc[UR4], R24, gsb0 ;
    /*0030*/ WARPGROUP.DEPBAR.LE gsb0, {left_in_flight} ;
    /*0040*/ @P0 BRA `(.L_x_0) ;
    /*0050*/ WARPGROUP.DEPBAR.LE gsb0, 0x0 ;
    /*0060*/ MOV R8, RZ ;
    /*0070*/ EXIT ;
"""


@pytest.mark.parametrize(
    ("loaded", "left_in_flight", "races"),
    [(8, "0x1", True), (5, "0x1", True), (4, "0x1", False), (12, "0x1", False), (8, "0x0", False)],
)
def test_the_search_for_races(loaded, left_in_flight, races):
    found = register_races.find(LOOP.format(loaded=loaded, left_in_flight=left_in_flight))
    assert found == (["0010 LDSM.16.M88.4"] if races else [])
