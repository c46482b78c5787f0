import importlib
import pkgutil
import re

import pytest
import torch

import driveops
from driveops.cli.options import Dtype
from driveops.cli.warmup import warmup
from driveops.core.catalogue import CATALOGUE
from driveops.cpu import layout, loader
from driveops.cpu.kernel import kernel
from tests.ops.record import all_records
from tests.support import run_python


def every_kernel():
    modules = [module.name for module in pkgutil.walk_packages(driveops.__path__, "driveops.") if ".cpu" in module.name]
    values = [value for name in modules for value in vars(importlib.import_module(name)).values()]
    return {value for value in values if isinstance(value, kernel)}


@pytest.fixture
def loaded(monkeypatch):
    """Makes the process forget its kernels, and lists (body, signature) for each that it loads from then on."""
    for each in every_kernel():
        monkeypatch.setattr(each, "_variants", {})
    found = []
    load = loader.entry_address
    monkeypatch.setattr(loader, "entry_address", lambda *variant: found.append(variant) or load(*variant))
    return found


@pytest.mark.parametrize("dtype", [Dtype.f32, Dtype.f16, pytest.param(Dtype.bf16, marks=pytest.mark.slow)])
def test_it_reaches_every_kernel(dtype, loaded):
    """And each in every variant that larger arguments need, which would otherwise have had to be compiled."""
    warmup(None, [dtype])
    unreached = {each.body for each in every_kernel()} - {body for body, _ in loaded}
    assert unreached == ({layout._convert.body} if dtype is Dtype.f32 else set())  # It is for the half types.
    loaded.clear()
    for record in all_records():
        for arguments in (record.small(2), record.large()):
            record.run(record.place(arguments, "cpu", dtype.torch, mixed=True))
    # Variants that no record reaches: operands of two types, and the adapters' NMS.
    driveops.add_relu(torch.ones(3, dtype=dtype.torch), torch.ones(3))
    torch.ops.driveops.nms_with_margin(torch.ones(2, 5), 0.5, 0.01)
    assert loaded == []


def test_it_takes_every_public_operators_name_and_no_other():
    with pytest.raises(ValueError, match="an operator must be one of") as refusal:
        warmup(["nms_with_margin"], None)
    offered = str(refusal.value).partition("one of")[2].partition("got")[0]
    assert set(re.findall(r"\w+", offered)) == CATALOGUE.keys() - {"add_relu_"}


def test_it_leaves_the_random_state_alone():
    torch.manual_seed(7)
    before = torch.get_rng_state()
    warmup(["add_relu_"], [Dtype.f32])
    assert torch.equal(torch.get_rng_state(), before)


def test_the_samples_load_on_demand():
    script = "import sys, driveops.cli; print([name for name in sys.modules if name.endswith('.samples')])"
    assert run_python("-c", script) == "[]\n"


def test_nothing_compiles_afterwards(tmp_path):
    printed = run_python("-m", "driveops", "warmup", "max_pool2d", "--dtype", "f32", DRIVEOPS_CACHE_DIR=tmp_path)
    assert f"kernels are in {tmp_path}" in printed
    script = "import sys, torch, driveops; driveops.max_pool2d(torch.ones(1, 2, 3, 4)); print('numba' in sys.modules)"
    assert run_python("-c", script, DRIVEOPS_CACHE_DIR=tmp_path) == "False\n"
