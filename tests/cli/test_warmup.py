import torch

from driveops.bench.workloads import all_small_calls
from driveops.core.catalogue import CATALOGUE
from tests.support import run_python

# A kernel that this process has not loaded by the end of the warm-up would have had to be compiled.
EVERY_CASE = """
from driveops.cli.console import Dtype
from driveops.cli.warmup import warmup
from driveops.cpu import loader
from tests.ops.record import all_records

warmup(None, [Dtype.f32])
load = loader.entry_address
loader.entry_address = lambda body, signature: print("missed", body.__name__, signature) or load(body, signature)
for record in all_records():
    for make in record.cases.values():
        record.run(make())
"""


def test_it_reaches_every_kernel():
    assert run_python("-c", EVERY_CASE).splitlines()[1:] == []


def test_it_takes_every_operators_name():
    names = {function.__name__ for function, _ in all_small_calls(torch.float32)}
    assert names == CATALOGUE.keys() - {"add_relu_"}


def test_nothing_compiles_afterwards(tmp_path):
    printed = run_python("-m", "driveops", "warmup", "max_pool2d", "--dtype", "f32", DRIVEOPS_CACHE_DIR=tmp_path)
    assert f"kernels are in {tmp_path}" in printed
    script = "import sys, torch, driveops; driveops.max_pool2d(torch.ones(1, 2, 3, 4)); print('numba' in sys.modules)"
    assert run_python("-c", script, DRIVEOPS_CACHE_DIR=tmp_path) == "False\n"
