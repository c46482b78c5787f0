import os
from pathlib import Path

# Idle OpenMP threads spin by default, and starve the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from driveops.bench.samples import families
from driveops.core import settings as switches

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="test the Triton kernels: on a GPU, or else in the interpreter")
    parser.addoption("--family", action="append", choices=families(), help="test only this family; may be repeated")
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--all-shapes", action="store_true", help="test every CPU kernel in every vector shape")


def pytest_configure(config):
    if config.getoption("--gpu") and not torch.cuda.is_available():
        from tests.gpu import interpreter

        interpreter.install()
        settings.register_profile("interpreted", parent=settings(), max_examples=5)
        settings.load_profile("interpreted")


def family_of(item):
    """That of the record which a generic test takes, or else the folder of a family's own test, or None."""
    if hasattr(item, "callspec") and "record" in item.callspec.params:
        return item.callspec.params["record"].family
    return item.path.parent.name if item.path.parents[1] == Path(__file__).parent / "ops" else None


def pytest_collection_modifyitems(config, items):
    """With --gpu, only the tests that take a device run, and those that are marked for it."""

    def wanted(item):
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            return False
        if config.getoption("--family") and family_of(item) not in config.getoption("--family"):
            return False
        marked = any(item.get_closest_marker(name) for name in ("gpu_only", "needs_cuda"))
        return marked or "device" in item.fixturenames if config.getoption("--gpu") else not marked

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    for item in items:
        if item.get_closest_marker("needs_cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture
def device(request):
    if not request.config.getoption("--gpu"):
        yield torch.device("cpu")
    elif torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        # The interpreter computes masked-off lanes too, and NumPy would warn about them.
        with switches.applied(switches.Settings(backend="interpreter")), np.errstate(all="ignore"):
            yield torch.device("cpu")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DRIVEOPS_DATA"):
        pytest.skip("DRIVEOPS_DATA is unset, so the real frames cannot be found")
    return Path(os.environ["DRIVEOPS_DATA"])
