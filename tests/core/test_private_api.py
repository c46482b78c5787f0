"""torch's private API is used in one file, and driveops works without it."""

import re

import pytest

from tests.support import ROOT, run_python

PRIVATE = re.compile(
    r"\btorch(\.\w+)*\._[A-Za-z]|from torch[\w.]* import .*\b_[A-Za-z]"
    r"|\._(schema|base|current_level|is_profiler_enabled)\b|\.node\.|raw_repr"
)

# torch itself needs its private names, so they are hidden only from the file that looks for them.
WITHOUT_IT = """
import builtins, sys, types, pytest, torch

class Public:
    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.module, name)
        return Public(value) if isinstance(value, types.ModuleType) else value

def import_public(name, names=None, *rest, import_all=builtins.__import__, **named):
    module = import_all(name, names, *rest, **named)
    is_hidden = name.startswith("torch") and (names or {}).get("__name__") == "driveops.core.torch_private"
    return Public(module) if is_hidden else module

builtins.__import__ = import_public
from driveops.core import torch_private
assert not torch_private.nothing_intercepts((torch.ones(1),)) and torch_private.EXTENSION_FILE is None
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_no_other_file_uses_it():
    files = [file for file in (ROOT / "src").rglob("*.py") if file.name != "torch_private.py"]
    assert [(file.name, found[0]) for file in files if (found := PRIVATE.search(file.read_text()))] == []


@pytest.mark.slow
def test_the_operators_work_without_it():
    files = ("test_kernels", "test_registration", "test_transforms", "test_compilers", "test_state")
    tests = "nothing_to_do or test_autocast or second_derivatives or for_each_sample or default or in_place"
    chosen = f"(add_relu or in_place or max_pool2d or sparse_conv3d) and ({tests})"
    printed = run_python("-c", WITHOUT_IT, "-q", *[f"tests/ops/{each}.py" for each in files], "-k", chosen, cwd=ROOT)
    assert int(re.search(r"(\d+) passed", printed)[1]) > 30
